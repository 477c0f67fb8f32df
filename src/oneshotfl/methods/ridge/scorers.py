"""How a `ridge` model scores rows, and tells those of no known class."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from oneshotfl.formats.container import StoredFile
from oneshotfl.methods.anchors import Anchors
from oneshotfl.methods.interface import Scorer, Scores
from oneshotfl.methods.ridge.classifier import LOG_DISTANCE_DEVIATION, TAIL_FREEDOM, Classifier
from oneshotfl.models.encoders import Encode
from oneshotfl.models.encoders.columns import ColumnEncoder, Layout, clipped_to

_FAR = 1.6
"""In radii. Clipping would hide how far out a row is, so beyond this it is undone."""


class _Linear(Scorer):
    def __init__(self, model: StoredFile, device: torch.device) -> None:
        super().__init__()
        self.details = model.details(Classifier)
        self.held = {name: torch.from_numpy(x).to(device) for name, x in model.tensors().items()}
        self.weights, self.sketch = (
            nn.Parameter(self.held.pop(name).T, requires_grad=False)
            for name in ("weights", "sketch")
        )
        if self.details.reach is not None:
            means, errors = (self.held.pop(n).cpu().numpy() for n in ("anchors", "anchor_errors"))
            self.anchors = Anchors(means, errors, self.details.reach)


class RidgeScorer(_Linear):
    """A row is unknown if it is far from all rows, or scores too low for its class."""

    def __init__(self, model: StoredFile, encode: Encode, device: torch.device) -> None:
        super().__init__(model, device)
        self.encode = encode
        if self.details.has_odds:
            self.odds = nn.Parameter(self.held.pop("odds").T, requires_grad=False)
        shares = self.details.prevalence or (1.0,)
        self.log_shares = torch.tensor(shares, dtype=torch.float64, device=device).log()

    def forward(self, rows: Tensor) -> Scores:
        details, held = self.details, self.held
        centred = self.encode(rows) - held["centre"]
        evidence = functional.linear(centred, self.weights).double()
        scores = evidence + held["priors"]
        if details.has_odds:
            ranked = functional.linear(centred, self.odds).double() + held["offsets"]
        else:
            ranked = evidence * held["gains"] if details.is_balanced else scores
        sketched = functional.linear(centred, self.sketch).double()
        distance = sketched.square().sum(1).clamp(min=1e-12).log()
        margin = (math.log(details.most_distance) - distance) / LOG_DISTANCE_DEVIATION
        if details.score_is_telling:
            above_thresholds = (scores - held["bars"]) / held["deviations"]
            # By the class that a row is most like, so that a rare one's rows are not strangers.
            nearest = (ranked - self.log_shares).argmax(1, keepdim=True)
            above_threshold = above_thresholds.gather(1, nearest)[:, 0]
            margin = margin.minimum(above_threshold - details.distance_weight * distance)
        probabilities = (details.sharpness * ranked).softmax(1)
        positions = None if self.anchors is None else sketched
        return Scores(probabilities, margin, margin < 0, positions=positions)


class TableScorer(_Linear):
    """A row is unknown if it is far from every class in more than one of its measurements."""

    def __init__(self, model: StoredFile, device: torch.device) -> None:
        super().__init__(model, device)
        table = model.card.task.table
        measures = Layout.of(table).places("measure") if table else ()
        if table is None or table.texts or len(measures) != self.details.measures:
            raise model.refusal("its weights do not fit its encoder")
        self.encoder = ColumnEncoder(table, device)
        self.measures = torch.tensor(measures, device=device)

    def forward(self, rows: Tensor) -> Scores:
        unclipped = self.encoder.unclipped(rows)
        features = clipped_to(unclipped, 1)
        centred = features - self.held["centre"]
        logits = functional.linear(centred, self.weights).double() + self.held["priors"]
        familiarity = 0 * logits[:, 0] + 30
        if width := len(self.measures):
            is_blank = features.index_select(1, self.measures + 1)[:, None] > 0
            if self.details.is_quadratic:
                whole, cells = self._distances(features)
                distances = (whole - (cells * is_blank).sum(2)).clamp(min=0)
                tails = (TAIL_FREEDOM + width) / 2 * (1 + distances / (TAIL_FREEDOM - 2)).log()
                logits = logits - self.details.sharpness * tails
            outwards = (unclipped.square().sum(1, keepdim=True).sqrt() / _FAR).clamp(min=1)
            whole, cells = self._distances(features * outwards)
            distances = whole - (cells * is_blank).sum(2).maximum(cells.amax(2))
            familiarity = -distances.amin(1).clamp(min=1e-3).log()
        positions = functional.linear(centred, self.sketch).double()
        is_far = familiarity < -math.log(self.details.most_distance * max(1, width))
        return Scores(logits.softmax(1), familiarity, is_far, positions=positions)

    def _distances(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """N × K squared Mahalanobis distances, and what leaving out each cell would take off."""
        precisions = self.held["precisions"].double()
        offsets = (features.index_select(1, self.measures)[:, None] - self.held["means"]).double()
        pulls = (offsets.transpose(0, 1) @ precisions).transpose(0, 1)
        return (pulls * offsets).sum(2), pulls.square() / precisions.diagonal(dim1=1, dim2=2)
