"""A task may ask a site for less noise, or for trust. Only the site's own option grants that."""

from collections.abc import Iterable

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import name_key
from oneshotfl.common.wording import listing
from oneshotfl.formats.keys import PrivateKey
from oneshotfl.formats.task import DEFAULT_LEVEL, Task, read_keys
from oneshotfl.methods import family_of
from oneshotfl.privacy.masks import Sharing
from oneshotfl.storage.output import PathLike


def sharing_of(agreed: Task) -> Sharing | None:
    """From the task as every site has it, before any site's own options."""
    if agreed.secure is None or agreed.secure.colluding is None or agreed.exact:
        return None
    return Sharing(len(agreed.secure.sites) - agreed.secure.colluding, agreed.level)


def trusts_helpers(agreed: Task, trust: PathLike | Iterable[PathLike] | None) -> bool:
    """Whether the site has vouched for a helper of the task. One honest helper is enough."""
    if not (vouched := read_keys(trust or (), "--trust")):
        return False
    listed = agreed.helpers.keys.values() if agreed.helpers else ()
    if strangers := [name for name, key in vouched.items() if key not in listed]:
        raise OneShotError(
            "--trust",
            f"the task does not list the key of {listing(strangers)} as a helper's",
            "Ask the receiver for a task made with that key, or leave --trust out and add this "
            "site's own noise",
        )
    return True


def granted_level(
    path: PathLike | None,
    agreed: Task,
    epsilon: float | None,
    delta: float | None,
    exact: bool,
    trusts: bool,
) -> dict[str, float | None]:
    """The ε and δ to lay over the task, given the site's own options."""
    sharing = sharing_of(agreed)
    is_shared = trusts or sharing is not None
    if not isinstance(exact, bool):
        raise OneShotError("--exact", f"{exact!r} is neither True nor False", "Give either")
    if exact and sharing:
        raise OneShotError(
            "--exact",
            "would withhold this site's share of the noise, on which the others count",
            "Leave it out, or set exact = true in every site's task",
        )
    granted = {"epsilon": epsilon, "delta": delta}
    wishes = ["--exact"] * (agreed.exact and not exact)
    for (name, own), asked, usual in zip(granted.items(), agreed.level, DEFAULT_LEVEL, strict=True):
        if own is None and asked > usual:
            granted[name] = usual
            wishes.append(f"--{name} {asked:g}")
        elif isinstance(own, float | int) and own > asked and (is_shared or getattr(agreed, name)):
            warn(
                f"--{name} {own:g} protects less than the {asked:g} that the task asks for."
                + " The sites share that noise, so it is kept." * is_shared
            )
            granted[name] = asked if is_shared else own
    if wishes and family_of(agreed.method).can_be_private:  # any other method is refused later
        wanted = "exact sums, from which rows can be rebuilt" if agreed.exact else "less noise"
        warn(
            f"{path}: asks for {wanted}. This site's file has the usual noise all the same, and "
            f"will combine with the others. To agree, add {' '.join(wishes)}."
        )
    return granted


def signing_key(path: PathLike | None, site: str | None, task: Task) -> PrivateKey | None:
    if path is None:
        if task.secure is not None:
            raise OneShotError(
                "--key", "is needed, since the task masks the sums", "Give your .key file"
            )
        return None
    if site is None:
        raise OneShotError(
            "--site", "is needed with a key", "Give the name that is in your .pub file"
        )
    key = PrivateKey.read(path)
    if task.secure is not None and task.secure.by_site().get(name_key(site)) != str(key.public):
        raise OneShotError(
            path,
            f"is not the key that the task lists for a site '{site}'",
            f"Check --key and --site; the task lists {listing(task.secure.sites)}",
        )
    return key
