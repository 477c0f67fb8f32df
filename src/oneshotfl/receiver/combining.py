"""Combining site files into one self-contained model."""

from collections.abc import Iterable, Mapping, Sequence

from oneshotfl.common.errors import name_of, warn
from oneshotfl.common.extras import checked_device
from oneshotfl.common.names import listed_names, overlap
from oneshotfl.common.wording import listing
from oneshotfl.data import Data, Grouping, sourced
from oneshotfl.exchange.inspection import FileInfo, inspect
from oneshotfl.formats.container import StoredFile
from oneshotfl.methods import family_for
from oneshotfl.methods.interface import Choices
from oneshotfl.receiver.assembly import write_model
from oneshotfl.receiver.batches import unmasked
from oneshotfl.receiver.gathering import Selection, gathered, sites_named
from oneshotfl.receiver.harm import Trial
from oneshotfl.receiver.renaming import Names, warn_of_lookalikes
from oneshotfl.receiver.thresholds import ByClass, WantedThresholds
from oneshotfl.receiver.trust import refuse_masked
from oneshotfl.scoring.calibration import checked_rate
from oneshotfl.scoring.model import check_model_output
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers


def combine(
    files: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    classes: Iterable[str | int] | None = None,
    without: str | Iterable[str] = (),
    newest: bool = False,
    reject: float | None = None,
    calibrate: Data | None = None,
    score: str | None = None,
    rule: str | None = None,
    normalise: bool = False,
    teachers: str | None = None,
    priors: str | None = None,
    device: str = "auto",
    mapping: Names | None = None,
    label: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    group: Grouping | None = None,
    roster: PathLike | None = None,
    cap: int | None = None,
    validate: Data | None = None,
    threshold: ByClass | None = None,
    sensitivity: ByClass | None = None,
    prevalence: ByClass | None = None,
    unlabelled: Data | list[Data] | None = None,
    release: PathLike | Iterable[PathLike] | None = None,
    key: PathLike | None = None,
) -> FileInfo:
    """Check the sites' files and write one model of all their classes, or of `classes`.

    `files` may be a hub: a folder or bucket, from which each site's newest file is taken, and with
    `classes` only those that hold one.

    `without` names sites to leave out, and `newest` takes each site's highest revision. `reject` is
    the share of known rows to call unknown (0.05): estimated from the files or, with `calibrate`,
    measured on labelled rows that no site trained on. `rule` and `normalise` apply to voting
    methods, `teachers` to `monoclass`, `score` to both, and `priors` to `ridge`. The order of files
    matters only where `monoclass` takes the first teacher on offer. `mapping` gives classes new
    names, and so joins those that sites spelled differently.

    Files that were masked for a helper need its `release`, and the receiver's private `key`. Give
    one release for each helper and batch.

    With `roster`, every file must be signed by the key listed for its site. `cap` is the most rows
    that one `ridge` site counts for. `validate` holds labelled rows on which each site is tried;
    one that does harm is pointed out, and kept. `group` is as in `evaluate`, for the labelled rows.

    `threshold` maps a class to the probability from which it is the label. `sensitivity` maps a
    class to the share of its rows to find, and its threshold is then measured on `calibrate`.
    `prevalence` maps a class to its share of the rows that a `ridge` model will see.

    `unlabelled` adapts a `ridge` model to rows from where it will be used, whose labels are not
    read. A list has one data set for each source, so put a list of texts inside another list.
    """
    with Transfers() as transfers:
        paths = transfers.files(files, "combine")
        calibrate, roster = transfers.input(calibrate), transfers.input(roster)
        validate, key = transfers.input(validate), transfers.local(key, "--key")
        releases = transfers.files(release, "--release") if release else []
        sources = [transfers.input(data) for data in _each_of(unlabelled)]
        output = transfers.output(output)
        reject = checked_rate(reject)
        path = check_model_output(output, *paths, *releases, *sources, calibrate, validate, roster)
        checked_device(device)
        choices = Choices(score, rule, normalise, teachers, priors, cap, prevalence or None)
        names = None if classes is None else listed_names(classes)
        rows, trial_rows = (
            None if given is None else sourced(given, label, read, skip_unreadable, group=group)
            for given in (calibrate, validate)
        )
        sources = [sourced(data, None, read, skip_unreadable) for data in sources]
        thresholds = WantedThresholds.checked(threshold, sensitivity, rows)
        selection = Selection(choices, sites_named(without), newest, roster, mapping, names)
        with thresholds.added(path, device) as draft, gathered(paths, selection) as given:
            _warn_of_exact(given)
            sites = family_for(given[0]).usable(given)
            for option, value in {"--validate": validate, "--cap": cap}.items():
                if value is not None:
                    refuse_masked(sites, option)
            sites = unmasked(sites, releases, key)
            if trial_rows is not None:
                Trial(sites, trial_rows, choices, device).warn_of_harm()
            write_model(
                sites, draft, choices, names, reject, rows, device, compare=True, unlabelled=sources
            )
        written = inspect(path)
        if any(site.card.is_simulated for site in sites):
            warn(f"{path}: {written.warnings[0]}")
        warn_of_lookalikes(sites, written.classes)
        _warn_of_unused(sites, written)
        return transfers.done(written)


def _each_of(given: Data | list[Data] | None) -> list[Data]:
    if given is None:
        return []
    return given if isinstance(given, list) else [given]


def _warn_of_exact(sites: Sequence[StoredFile]) -> None:
    if family_for(sites[0]).sends_sums and (
        exact := [name_of(site.path) for site in sites if not site.card.noise]
    ):
        warn(
            f"The sums of {listing(exact, 3)} are exact, so their rows can be rebuilt. Guard such "
            "files like the rows themselves, or ask for files trained without --exact."
        )


def _warn_of_unused(sites: Sequence[StoredFile], model: FileInfo) -> None:
    used = {source["digest"] for source in model.card["sources"]}
    unused = [
        site.as_source().title
        for site in sites
        if site.digest not in used and overlap(site.card.classes, model.classes)
    ]
    if unused:
        warn(
            f"The model uses nothing of {listing(unused)}, since other sites teach the same "
            "classes. To use every site, give --teachers average."
        )
