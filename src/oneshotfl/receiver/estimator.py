"""A model or student as a scikit-learn classifier."""

import sys
import weakref
from contextlib import suppress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length

from oneshotfl.common.names import respelled
from oneshotfl.data import Data
from oneshotfl.data.tables.cells import cell_of, text_of
from oneshotfl.exchange import inspection
from oneshotfl.formats.container import open_file
from oneshotfl.receiver.prediction import Predictions, predictions_of
from oneshotfl.scoring.model import Model
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.places import Place, is_url
from oneshotfl.storage.transfers import Transfers

# A `Classifier` that release 0.1 pickled may hold a `FileInfo`, under this module's name of then.
sys.modules["oneshotfl.inspection"] = inspection


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Wraps a model's file, which is already trained: `fit` changes nothing.

    `X` is any data that `predict` takes. `classes_` is sorted, as scikit-learn expects, and holds
    numbers or booleans if every class's name is one.
    """

    def __init__(self, model: PathLike, device: str = "auto") -> None:
        self.model = model
        self.device = device

    @property
    def classes_(self) -> NDArray[Any]:
        return np.sort(self._typed(self._opened().card.classes))

    def fit(self, X: Any = None, y: Any = None) -> Self:
        self._opened()
        return self

    def predict(self, X: Data) -> NDArray[Any]:
        """Each row's label, under the model's thresholds, even where `is_unknown` is set."""
        answers = self._answers(X)
        typed = dict(zip(answers.classes, self._typed(answers.classes), strict=True))
        return np.array([typed[label] for label in answers.labels])

    def predict_proba(self, X: Data) -> NDArray[np.float64]:
        answers = self._answers(X)
        shares = answers.probabilities[:, self._typed(answers.classes).argsort()].astype(np.float64)
        return np.asarray(shares / shares.sum(1, keepdims=True))

    def is_unknown(self, X: Data) -> NDArray[np.bool_]:
        return self._answers(X).unknown

    def score(self, X: Data, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. Labels are compared as names, so that 7 is "7" and "Cat" is "cat"."""
        card, guesses = self._opened().card, self._answers(X).labels
        labels = np.asarray(y).reshape(-1).tolist()
        check_consistent_length(labels, guesses)
        if card.task.table and (outcome := card.task.table.outcome):
            labels = [v if isinstance(v, str) else outcome.class_of(v) for v in labels]
        names = [str(v) if str(v) in card.classes else text_of(cell_of(v)) for v in labels]
        is_right = np.array(respelled(card.task.class_names(names), card.classes)) == guesses
        return float(np.average(is_right, weights=sample_weight))

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self.model, "device": self.device}

    def _answers(self, data: Data) -> Predictions:
        with Transfers() as transfers:
            return transfers.done(predictions_of(self._opened(), transfers.input(data)))

    def _opened(self) -> Model:
        """A file is opened again when it changes. A URL is fetched once, and its copy kept."""
        place = Place(self.model)
        version = place.key if is_url(place.location) else open_file(place.location).digest
        if getattr(self, "_key", None) != (key := (version, self.device)):
            transfers = Transfers()
            weakref.finalize(self, transfers.close)
            self._model, self._key = Model(transfers.fetched(place), self.device), key
        return self._model

    @staticmethod
    def _typed(classes: Any) -> NDArray[Any]:
        if {*classes} <= {"True", "False"}:
            return np.array([name == "True" for name in classes])
        for number in (int, float):
            with suppress(ValueError):
                if all(str(number(name)) == name != "nan" for name in classes):
                    return np.array([number(name) for name in classes])
        return np.array(classes)
