"""Six CIFAR-10 classes are known, one a site, and four are not: the flag and the confidence."""

import argparse
import warnings
from pathlib import Path

from rows import load, of_each_class, train_sites

import oneshotfl

KNOWN = range(6)
SETTINGS = {
    "ridge": {},
    "fedadav": {"method": "fedadav"},
    "monoclass": {"method": "monoclass"},
    "ridge-dinov2": {"encoder": "facebook/dinov2-small"},
    "fedov-dinov2": {"encoder": "facebook/dinov2-small", "method": "fedov"},
    "monoclass-dinov2": {"encoder": "facebook/dinov2-small", "method": "monoclass"},
}


def report(name: str, model: oneshotfl.FileInfo, test: object) -> None:
    figures = oneshotfl.evaluate(model, test)
    print(
        f"{name:28} accuracy {figures.known_accuracy:.1%}  AUROC {figures.auroc:.3f}  "
        f"known rejected {figures.false_unknown_rate:.1%}  others {figures.true_unknown_rate:.1%}  "
        f"ECE {figures.calibration_error:.3f}",
        flush=True,
    )


def run(name: str, folder: Path, with_student: bool) -> None:
    options, train, test = SETTINGS[name], load("cifar10", "train"), load("cifar10", "test")
    at_sites, calibrating, tested = (200, 100, 100) if "encoder" in options else (1500, 500, 1000)
    calibration = of_each_class(train, slice(-calibrating, None), KNOWN)
    test = of_each_class(test, slice(tested))
    files = train_sites(of_each_class(train, slice(at_sites), KNOWN), folder, exact=True, **options)
    report(f"{name}, estimated", oneshotfl.combine(files, folder / "estimated"), test)
    model = oneshotfl.combine(files, folder / "model", calibrate=calibration)
    report(f"{name}, calibrated", model, test)
    if with_student:
        unlabelled, _ = of_each_class(train, slice(at_sites, at_sites + 500))  # all ten classes
        student = oneshotfl.distill(model, unlabelled, folder / "student", calibrate=calibration)
        report("its student, calibrated", student, test)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the sites' files")
    parser.add_argument("settings", nargs="*", default=list(SETTINGS), help=", ".join(SETTINGS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", oneshotfl.OneShotWarning)
    for setting in arguments.settings:
        run(setting, arguments.folder / setting, with_student=setting == "ridge")
