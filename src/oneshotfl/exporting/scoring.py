"""`ridge`, students and calibration as graphs. Scores are float64 and N × 1 or N × K."""

import math
from typing import NamedTuple

import numpy as np
import torch

from oneshotfl.exporting.encoders import encoded, mirrored
from oneshotfl.exporting.graph import Value
from oneshotfl.exporting.networks import hidden, through
from oneshotfl.files.card import Calibration
from oneshotfl.files.container import StoredFile
from oneshotfl.methods import student
from oneshotfl.methods.ridge.classifier import LOG_DISTANCE_DEVIATION, Classifier
from oneshotfl.methods.temperature import FLOOR
from oneshotfl.receiver.calibration import MOST_CONFIDENCE

_BISECTIONS = 18


class Answers(NamedTuple):
    probabilities: Value
    familiarity: Value
    unknown: Value


def of_ridge(rows: Value, file: StoredFile) -> Answers:
    details, held, graph = file.details(Classifier), file.tensors(), rows.graph
    centred = encoded(rows, file.card.task) - held["centre"]
    evidence = (centred @ graph.weights(held["weights"], 1)).to(np.float64)
    scores = evidence + held["priors"]
    ranked = evidence * held["gains"] if details.is_balanced else scores
    sketched = (centred @ graph.weights(held["sketch"], 1)).reduce("SumSquare", 1).to(np.float64)
    distance = sketched.op("Max", 1e-12).op("Log")
    margin = (-distance + math.log(details.most_distance)) / LOG_DISTANCE_DEVIATION
    if details.score_is_telling:
        label = ranked.op("ArgMax", dtype=np.int64, axis=1)
        above_bar = ((scores - held["bars"]) / held["deviations"]).op(
            "GatherElements", label, axis=1
        )
        margin = margin.op("Min", above_bar - distance * details.distance_weight)
    return Answers((ranked * details.sharpness).op("Softmax"), margin, margin < 0)


def of_student(rows: Value, file: StoredFile) -> Answers:
    learned = file.details(student.Learned)
    network = learned.architecture.restore(file.tensors(), student.PREFIX, torch.device("cpu"))
    features = hidden(rows, network, learned.architecture)
    if learned.sees_both_sides:  # the head is linear, so it can come after the mean
        features = (features + hidden(mirrored(rows), network, learned.architecture)) / 2
    outputs, classes = through(features, network.head).to(np.float64), len(file.card.classes)
    logits, familiarity = outputs, outputs.reduce("Max", 1)
    if learned.recipe.loss == "cross-entropy":
        logits, familiarity = outputs.part(0, classes, 1), -outputs.part(classes, classes + 1, 1)
    elif student.gives_probabilities(learned.recipe):
        sharp = outputs * student.SHARPNESS
        softplus = sharp.op("Relu") + ((-sharp.op("Abs")).op("Exp") + 1).op("Log")
        logits = (sharp < -20).where(sharp, softplus.op("Log"))
    return Answers(logits.op("Softmax"), familiarity, familiarity < learned.bar)


def calibrated(answers: Answers, calibration: Calibration | None) -> Answers:
    if calibration is None:
        return answers
    probabilities = answers.probabilities
    if calibration.sharpness != 1 or calibration.reliability:
        logs = probabilities.op("Max", 1e-300).op("Log")
        excess = (-logs + math.log(FLOOR)).op("Relu")
        logs = (logs + excess - (excess + 1).op("Log")) * calibration.sharpness
        if calibration.reliability:
            logs = logs * _power(logs, calibration)
        probabilities = logs.op("Softmax")
    return Answers(probabilities, answers.familiarity, answers.familiarity < calibration.bar)


def _power(logs: Value, calibration: Calibration) -> Value:
    claimed, earned = np.array([(0, 0), *calibration.reliability]).T
    widths, top = np.diff(claimed).clip(min=1e-300), logs.op("Softmax").reduce("Max", 1)
    ramps = ((top - claimed[:-1]) / widths).op("Clip", 0, 1)
    wanted = (ramps * np.diff(earned)).reduce("Sum", 1).op("Min", MOST_CONFIDENCE)
    middle = top * 0
    for step in 5 / 2 ** np.arange(1, _BISECTIONS + 1):
        is_short = (logs * middle.op("Exp")).op("Softmax").reduce("Max", 1) < wanted
        middle = is_short.where(middle + step, middle - step)
    return middle.op("Exp")
