"""Whose files count: signatures against a roster, and the whole set of a masked sum."""

from collections.abc import Sequence

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.names import absent, name_key
from oneshotfl.common.wording import listing
from oneshotfl.formats.container import StoredFile
from oneshotfl.formats.migrations import lacks_its_share
from oneshotfl.formats.roster import Roster


def check_signers(files: Sequence[StoredFile], roster: Roster, source: str = "the roster") -> None:
    keys = roster.by_site()
    for file in files:
        name = file.site.name
        if file.signer is None:
            raise OneShotError(file.path, "is not signed", "Ask the site to train with --key")
        if name is None or name_key(name) not in keys:
            raise OneShotError(
                file.path,
                f"is from the site '{name}', which {source} does not list",
                "Leave it out, or check that site's key and add it",
            )
        if file.signer != keys[name_key(name)]:
            raise OneShotError(
                file.path,
                f"is not signed with the key that {source} has for '{name}'",
                "Do not use it; ask that site, by another channel",
            )


def refuse_masked(files: Sequence[StoredFile], what: str) -> None:
    if any(file.card.is_masked for file in files):
        raise OneShotError(
            what,
            "cannot work on masked files, which hide each site's part of the total",
            "Leave it out. Nor is a second total without a site free: taken from this one, it "
            "gives that site's sums",
        )


def check_masked_set(files: Sequence[StoredFile]) -> None:
    """The files already agree in their tasks. Short of one, their total would be noise."""
    if (secure := files[0].card.task.secure) is None:
        return
    check_signers(files, secure, "its task")
    cards = [file.card for file in files]
    expected = list(map(name_key, files[0].card.task.listed))
    for file in files:
        if list(map(name_key, file.card.classes)) != expected:
            raise file.refusal("its classes are not those of its task")
        if lacks_its_share(file.card, cards):
            raise OneShotError(
                file.path,
                "is from an earlier release, which added a smaller share of the noise",
                "Have that site upgrade, and train again with the same task",
            )
    if missing := absent(list(secure.sites), [file.site.name or "" for file in files]):
        raise OneShotError(
            "combine",
            f"the masked run '{secure.run}' lacks the file of {listing(missing, 100)}, without "
            "which the masks do not cancel",
            "Wait for it. Or take it off the task, give a new secure.run, have the others train "
            "again, and see that its file for this run is never sent",
        )
