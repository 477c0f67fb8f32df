"""An audit as a page for a data-protection officer."""

from collections.abc import Sequence

from oneshotfl.inspection import FileInfo
from oneshotfl.report.blocks import Page, Section, Table
from oneshotfl.site.attacks import FALSE_POSITIVES, Attack
from oneshotfl.wording import listing, size

_METHOD = (
    "The test plays someone who holds the file and a candidate row with its label, and wants "
    "to know "
    "whether that row was used. It compares rows that were used with as many that were not, class "
    "for class. Guessing gives an AUC of 0.5 and finds 1% of the used rows; certainty gives 1 and "
    "100%. Brackets hold 95% intervals."
)
_LIMITS = (
    "A high figure proves a leak, unless the unused rows differ in kind from the used ones. A low "
    "figure does not prove safety: stronger attacks exist, and a few unusual rows can be exposed "
    "while the average is not. Only differential privacy bounds every attack. Nothing here tests "
    "what the file says of the classes as a whole."
)


def verdict(attacks: Sequence[Attack], most_found: float | None) -> str:
    found, area = max(a.true_positive_rate for a in attacks), max(a.auc for a in attacks)
    leaks = any(
        a.auc_interval[0] > 0.5 or a.true_positive_interval[0] > FALSE_POSITIVES for a in attacks
    )
    finding = (
        "tells used rows from others better than chance" if leaks else "does no better than chance"
    )
    bound = (
        "The file has no formal guarantee."
        if most_found is None
        else f"By the file's ε and δ, no attack can expect to find more than {most_found:.1%}."
    )
    return (
        f"The test {finding}: its AUC is at best {area:.3f}, and it finds {found:.1%} of the used "
        f"rows while accusing 1% of the others. {bound}"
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
    return Table("Attacks", ("Sign used", "AUC", "Found at 1% false positives"), rows, _LIMITS)


def audit_page(
    attacks: Sequence[Attack], rows: int, most_found: float | None, file: FileInfo, seed: int
) -> Page:
    told = [(line,) for line in (*file.discloses, *file.warnings)]
    return Page(
        f"Membership audit of {file.path.name}",
        verdict(attacks, most_found),
        [
            Section("The test", [attacks_table(attacks)], _METHOD),
            Section(
                "The file", [Table("What it discloses", ("Statement",), told)], " ".join(file.holds)
            ),
        ],
        {
            "Site": file.site or "unnamed",
            "File": f"{file.method}, {size(file.bytes)}, classes {listing(file.classes)}",
            "Digest": file.digest,
            "Rows tested": f"{rows:,} used and {rows:,} unused, drawn with seed {seed}",
            "This report": "is made from the rows themselves, without noise. Keep it at the site.",
        },
    )
