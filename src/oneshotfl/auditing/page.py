"""What `audit` returns, and its page for a data-protection officer."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from oneshotfl.auditing.judging import RebuiltRow, Reconstruction
from oneshotfl.auditing.membership import Attack
from oneshotfl.common.wording import counted, listing, size
from oneshotfl.exchange.inspection import FileInfo
from oneshotfl.report.blocks import Block, Page, Pair, Pairs, Section, Table

_MOST_SHOWN = 200
_METHOD = (
    "The test plays someone who holds the file and a candidate row with its label, and wants to "
    "know whether that row was used. It compares rows that were used with as many that were not, "
    "class for class. Guessing gives an AUC of 0.5 and finds 1% of the used rows; certainty gives "
    "1 and 100%. Brackets hold 95% intervals."
)
_LIMITS = (
    "A high figure proves a leak, unless the unused rows differ in kind from the used ones. A low "
    "figure does not prove safety: stronger attacks exist, and a few unusual rows can be exposed "
    "while the average is not. Only differential privacy bounds every attack. Nothing here tests "
    "what the file says of the classes as a whole."
)
_JUDGING = (
    "The search has only the file. A row is matched when a candidate is under half as far from it "
    "as the nearest unused row is, so a lookalike does not count. As a control, the unused rows "
    "are put to the same test, and matches that chance explains are not counted as rebuilt."
)


@dataclass(frozen=True)
class Audit:
    """It holds figures, and no row."""

    auc: float
    """Of the attack with the highest: the chance that it ranks a used row above an unused one."""
    true_positive_rate: float
    """Of the attack with the highest: the share of used rows found at 1% false positives."""
    rows: int
    """How many used rows were tested, and as many unused ones."""
    attacks: list[Attack]
    most_true_positive_rate: float | None
    """What the file's ε and δ allow any attack, if it has them."""
    rebuilt: int | None
    """How many used rows a search recovered from the file alone. None if no search was made."""
    reconstruction: Reconstruction

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def rebuilding_verdict(result: Audit) -> str:
    found = result.reconstruction
    if result.rebuilt is None:
        return f"No search for rows was made: {found.method}"
    if not result.rebuilt:
        return (
            f"The search rebuilt none of the {counted(found.used, 'row')} in the file. A stronger "
            "one might."
        )
    return (
        f"The search rebuilt {result.rebuilt:,} of the {counted(found.used, 'row')} from the file "
        "alone, and a longer one may find more. Do not send this file to anyone who may not see "
        "its rows."
    )


def search_table(found: Reconstruction) -> Table:
    """For a search that was made."""
    closest = f"{found.closest_used:.2f}", f"{found.closest_unused:.2f}"
    rows = [
        ("Rows", f"{found.used:,}", f"{found.unused:,}"),
        ("Matched by a candidate", f"{found.matched_used:,}", f"{found.matched_unused:,}"),
        ("Least distance (under 0.5 matches)", *closest),
    ]
    note = (
        f"Candidates lie {found.nearness:.2f} times as far from used rows as from unused ones. "
        "A search that learns nothing gives about 1."
    )
    return Table("The search", ("Measure", "Used", "Unused"), rows, note)


def verdict(attacks: Sequence[Attack], most_found: float | None) -> str:
    found, area = max(a.true_positive_rate for a in attacks), max(a.auc for a in attacks)
    leaks = any(attack.beats_chance for attack in attacks)
    finding = (
        "tells used rows from others better than chance" if leaks else "does no better than chance"
    )
    bound = (
        "The file has no formal guarantee against this."
        if most_found is None
        else f"By the file's ε and δ, no attack can expect to find more than {most_found:.1%}."
    )
    return (
        f"The membership test {finding}: its AUC is at best {area:.3f}, and it finds "
        f"{found:.1%} of the used rows while accusing 1% of the others. {bound}"
    )


def attacks_table(attacks: Sequence[Attack]) -> Table:
    rows = [
        (
            attack.name,
            "{:.3f} ({:.3f} to {:.3f})".format(attack.auc, *attack.auc_interval),
            "{:.1%} ({:.1%} to {:.1%})".format(
                attack.true_positive_rate, *attack.true_positive_interval
            ),
        )
        for attack in attacks
    ]
    return Table("Attacks", ("Score used", "AUC", "Found at 1% false positives"), rows, _LIMITS)


def _rebuilding(result: Audit, shown: Sequence[RebuiltRow]) -> Section:
    if result.rebuilt is None:
        return Section("Rebuilding rows", [], rebuilding_verdict(result))
    blocks: list[Block] = [search_table(result.reconstruction)]
    if shown:
        pairs = [
            Pair(f"Row {row.id}, distance {row.distance:.2f}", row.original, row.rebuilt)
            for row in shown[:_MOST_SHOWN]
        ]
        note = f"The first {_MOST_SHOWN}." if len(shown) > _MOST_SHOWN else ""
        blocks.append(Pairs("Rebuilt rows", ("Original", "From the file"), pairs, note))
    return Section("Rebuilding rows", blocks, f"{result.reconstruction.method} {_JUDGING}")


def audit_page(result: Audit, shown: Sequence[RebuiltRow], file: FileInfo, seed: int) -> Page:
    attacks, rows = result.attacks, result.rows
    keep = "This page holds rows of the site's data: keep it at the site. " * bool(shown)
    told = [(line,) for line in (*file.discloses, *file.warnings)]
    return Page(
        f"Privacy audit of {file.path.name}",
        f"{keep}{rebuilding_verdict(result)} {verdict(attacks, result.most_true_positive_rate)}",
        [
            _rebuilding(result, shown),
            Section("Membership inference", [attacks_table(attacks)], _METHOD),
            Section(
                "The file", [Table("What it discloses", ("Statement",), told)], " ".join(file.holds)
            ),
        ],
        {
            "Site": file.site or "unnamed",
            "File": f"{file.method}, {size(file.bytes)}, classes {listing(file.classes)}",
            "Digest": file.digest,
            "Membership test": f"{rows:,} used and {rows:,} unused, drawn with seed {seed}",
            "This report": "is made from the rows themselves, without noise. Keep it at the site.",
        },
    )
