"""What a user could do in place of joining, and the figures by which all are compared."""

import numpy as np
import pandas as pd
from federations import Split, in_test_fold
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

CONFIDENCE_BINS = 15
LEAST_PROBABILITY = 1e-7
INVERSE_PENALTIES = np.logspace(-4, 2, 7)
PENALTY_FOLDS, PENALTY_ROWS = 3, 5000


def losses(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(probabilities[np.arange(len(truth)), truth], LEAST_PROBABILITY))


def figures(probabilities: np.ndarray, split: Split) -> dict:
    """`probabilities` is test rows × `split.classes`."""
    probabilities = probabilities.astype(float)
    truth = np.searchsorted(split.classes, split.test.y)
    is_right, confidence = probabilities.argmax(1) == truth, probabilities.max(1)
    bins = np.minimum((confidence * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1)
    loss = losses(probabilities, truth)
    found = {
        "accuracy": is_right.mean(),
        "worse_recall": pd.Series(is_right).groupby(truth).mean().min(),
        "log_loss": loss.mean(),
        "calibration_error": np.abs(np.bincount(bins, is_right - confidence)).sum() / len(truth),
        "overconfidence": confidence.mean() - is_right.mean(),
    }
    if split.test_sites is not None:
        found["site_losses"] = pd.Series(loss).groupby(split.test_sites).sum().to_dict()
    return found


def table_columns(split: Split) -> tuple[np.ndarray, np.ndarray]:
    """Standardised one-hot columns. A blank number gets the median, and a column that marks it."""
    both = pd.get_dummies(pd.concat([split.train.x, split.test.x])).to_numpy(float)
    train, test = np.split(both, [len(split.train.y)])
    steps = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    return steps.fit_transform(train), steps.transform(test)


def scale_features(train: np.ndarray, test: np.ndarray) -> None:
    """Centres an encoder's features in place, and scales all by one factor to a variance of 1."""
    centre = train.mean(0)
    train -= centre
    test -= centre
    deviation = np.sqrt(np.einsum("ij,ij->i", train, train).mean() / train.shape[1])
    train /= deviation
    test /= deviation


def chosen_penalty(x: np.ndarray, y: np.ndarray, class_weight: str | None) -> float:
    """scikit-learn's C, by cross-validated log-loss. Too few rows get its default."""
    chosen = np.random.default_rng(0).permutation(len(y))[:PENALTY_ROWS]
    x, y = x[chosen], np.unique(y[chosen], return_inverse=True)[1]
    counts = np.bincount(y)
    if counts.min() < PENALTY_FOLDS:
        return 1.0
    weights = 1 / counts[y] if class_weight else np.ones(len(y))
    folds = [in_test_fold(y, fold, PENALTY_FOLDS) for fold in range(PENALTY_FOLDS)]
    models = [_regression(class_weight) for _ in folds]
    best, least = 1.0, np.inf
    for c in INVERSE_PENALTIES:
        loss = 0
        for model, held in zip(models, folds, strict=True):
            model.set_params(C=c).fit(x[~held], y[~held])
            loss += weights[held] @ losses(model.predict_proba(x[held]), y[held])
        if loss > least:
            break
        best, least = c, loss
    return best


def _regression(class_weight: str | None) -> LogisticRegression:
    return LogisticRegression(max_iter=300, warm_start=True, class_weight=class_weight)


def logistic(
    x: np.ndarray, y: np.ndarray, test: np.ndarray, classes: int, class_weight: str | None = None
) -> np.ndarray:
    """A class that the rows lack gets the share that Laplace's rule of succession gives it."""
    held = np.unique(y)
    found = np.full((len(test), classes), 1 / (len(y) + classes))
    rest = (len(y) + len(held)) / (len(y) + classes)
    if len(held) == 1:
        found[:, held] = rest
    else:
        model = _regression(class_weight).set_params(C=chosen_penalty(x, y, class_weight))
        found[:, held] = rest * model.fit(x, y).predict_proba(test)
    return found


def alone(split: Split, x: np.ndarray, y: np.ndarray, test: np.ndarray) -> dict:
    """Real sites predict their own test rows. Others predict all, and we give their mean."""
    classes = len(split.classes)
    owned = {site: split.train_sites == site for site in np.unique(split.train_sites)}
    if split.test_sites is None:
        each = [figures(logistic(x[own], y[own], test, classes), split) for own in owned.values()]
        return pd.DataFrame(each).mean().to_dict()
    found = np.full((len(test), classes), 1 / classes)
    for site, own in owned.items():
        if (tested := split.test_sites == site).any():
            found[tested] = logistic(x[own], y[own], test[tested], classes)
    return figures(found, split)


def baselines(split: Split, x: np.ndarray, test: np.ndarray, *, equal_priors: bool) -> dict:
    """Each baseline's figures, from the features of the training and test rows."""
    y, classes = np.searchsorted(split.classes, split.train.y), len(split.classes)
    shares = np.full(classes, 1 / classes) if equal_priors else np.bincount(y) / len(y)
    pooled = logistic(x, y, test, classes, "balanced" if equal_priors else None)
    found = {
        "constant": figures(np.tile(shares, (len(test), 1)), split),
        "alone": alone(split, x, y, test),
        "pooled": figures(pooled, split),
    }
    if isinstance(split.train.x, pd.DataFrame) and classes > 2:
        model = HistGradientBoostingClassifier(random_state=0).fit(x, y)
        found["boosting"] = figures(model.predict_proba(test), split)
    return found
