"""Open-set voting: each site sends a network that also judges whether a picture is its kind."""

from collections.abc import Mapping, Sequence

import numpy as np

from oneshotfl.common.arrays import Floats
from oneshotfl.common.errors import OneShotError, name_of
from oneshotfl.common.names import positions
from oneshotfl.common.validation import one_of
from oneshotfl.common.wording import counted, listing
from oneshotfl.data import Dataset
from oneshotfl.encoders import Running
from oneshotfl.formats.container import Shapes, StoredFile, Tensors, renamed
from oneshotfl.formats.schedule import Schedule
from oneshotfl.formats.task import Task
from oneshotfl.methods.interface import (
    Choices,
    Description,
    Family,
    Payload,
    Public,
    Scorer,
    SiteOptions,
    network_disclosure,
    training_time,
)
from oneshotfl.methods.score_table import TABLE_SIZE, ScoreTable, mixed_quantiles
from oneshotfl.methods.tuning import with_network
from oneshotfl.methods.voting.ensemble import Ensemble, Member, VotingScorer, member_prefix
from oneshotfl.methods.voting.recipes import (
    PUBLISHED_RULES,
    Recipe,
    first_trained_alike,
    recipe_for,
    with_default_vote,
)
from oneshotfl.methods.voting.scores import WEIGHTED, available_scores, parse_rule
from oneshotfl.methods.voting.voter import (
    NETWORK_PREFIX,
    Voter,
    fit_voter,
    threshold_of,
    voter_payload,
)
from oneshotfl.privacy.accountant import Released


class Voting(Family):
    name = "voting"
    ignored_settings = ("groups", "classifier")

    def complete(self, task: Task) -> Task:
        task = with_network(task, "lenet", ("default", "paper", "authors"))
        recipe_for(task, rows=1)
        return task

    def fit(self, data: Dataset, task: Task, options: SiteOptions) -> None:
        fit_voter(data, task, options)

    def payload(self, task: Task, released: Released, public: Public) -> Payload:
        return voter_payload(task, released)

    def schedule(self, task: Task, rows: int) -> Schedule:
        return recipe_for(task, rows)

    def combine(
        self, files: Sequence[StoredFile], classes: Sequence[str], choices: Choices
    ) -> Payload:
        recipe = files[0].details(Voter).recipe
        score, rule = _score_and_rule(with_default_vote(recipe, files[0].card.task), choices)
        any_private = any(file.card.task.epsilon for file in files)
        members, familiar, rows = [], [], []
        tensors: Tensors = {}
        for index, (file, shares) in enumerate(zip(files, _class_shares(files), strict=True)):
            voter, stored = file.details(Voter), file.tensors()
            if differing := recipe.differences(voter.recipe, any_private=any_private):
                raise OneShotError(
                    file.path,
                    f"its recipe differs from that of {files[0].path} in {listing(differing)}",
                    "Train both with the same task and the same --plugin file",
                )
            tables = {name: ScoreTable.unpacked(stored[f"table.{name}"]) for name in voter.tables()}
            member, quantiles = _member(file, tables, score, rule, shares)
            members.append(member)
            if quantiles is not None:
                familiar.append(quantiles)
                rows.append(sum(file.site.rows))
            tensors |= renamed(stored, NETWORK_PREFIX, member_prefix(index))
        normalise = choices.normalise and rule != WEIGHTED  # which averages over holders itself
        details = Ensemble(score=score, rule=rule, normalise=normalise, members=tuple(members))
        return Payload(details, tensors, mixed_quantiles(familiar, rows) if familiar else None)

    def plan(self, task: Task, choices: Choices, classes: Sequence[str]) -> tuple[Task, Choices]:
        recipe = recipe_for(task, rows=1)
        score, rule = _score_and_rule(recipe, choices)
        changes: dict[str, object] = {"method": first_trained_alike(task.method or "")}
        if task.epsilon:  # a private site sends only the table that its own recipe reads
            changes = {"recipe": task.recipe | {"score": score, "rule": rule}}
        if recipe.outputs == "task" and not task.classes:
            changes["classes"] = tuple(classes)
        return task.model_copy(update=changes), Choices(score, rule, choices.normalise)

    def shapes(self, file: StoredFile) -> Shapes:
        if file.card.kind == "site":
            voter = file.details(Voter)
            tables: Shapes = {f"table.{name}": (TABLE_SIZE,) for name in voter.tables()}
            return tables | _network_shapes(file, voter, file.card.classes, NETWORK_PREFIX)
        members, sources = file.details(Ensemble).members, file.card.sources
        if len(members) != len(sources) or any(
            m.score not in [*m.voter.scores(), *[WEIGHTED] * m.voter.rotation_kept] for m in members
        ):
            raise file.refusal("its voters do not match its sites")
        shapes: Shapes = {}
        for index, (member, source) in enumerate(zip(members, sources, strict=True)):
            if member.shares is not None and len(member.shares) != len(source.classes):
                raise file.refusal("its voters do not match its sites")
            shapes |= _network_shapes(file, member.voter, source.classes, member_prefix(index))
        return shapes

    def scorer(self, model: StoredFile, device: str, running: Running) -> Scorer:
        return VotingScorer(model, device, running)

    def describe(self, file: StoredFile) -> Description:
        if file.card.kind == "model":
            ensemble = file.details(Ensemble)
            vote = (
                f"{counted(len(ensemble.members), 'network')}, voting by the rule {ensemble.rule}"
            )
            vote += f" on the score {ensemble.score}" * (ensemble.rule != WEIGHTED)
            vote += ", with each class divided by its holders" * ensemble.normalise + "."
            return Description(
                [vote], ["Every site's network, whole. " + network_disclosure(file.card)]
            )
        voter = file.details(Voter)
        recipe = voter.recipe
        holds = [
            f"A {voter.architecture.name} network, trained for {training_time(file.card, recipe)}.",
            f"Percentiles of its familiarity scores on {voter.bar_rows} rows.",
        ]
        if recipe.rotation_weight and voter.architecture.inputs:
            seen = (
                "a head on an encoder" if file.card.task.encoder else "rows that are not pictures"
            )
            holds.append(f"Rotation does not apply to {seen}, and was left out.")
        elif recipe.rotation_weight and recipe.rotation_check:
            holds.append(
                "The rotation check passed: the site can tell when its pictures are upright."
                if voter.rotation_kept
                else "The rotation check failed, so the site dropped the rotation term."
            )
        if voter.bar is not None:
            holds.append(f"A threshold of {voter.bar:.4g} on its score, by the rule {recipe.rule}.")
        return Description(holds, [network_disclosure(file.card)])


def _score_and_rule(recipe: Recipe, choices: Choices) -> tuple[str, str]:
    choices.refuse_all("voting methods", but=("score", "rule", "normalise"))
    offered = available_scores(recipe.has_unknown, recipe.rotation_weight > 0, recipe.score)
    rule = choices.rule or recipe.rule
    if rule == WEIGHTED and choices.score and not choices.rule:  # a score is for a threshold
        rule = PUBLISHED_RULES.get(recipe.score, rule)
    parse_rule(rule)
    return one_of(choices.score or recipe.score, offered, "score", "--score"), rule


def _class_shares(files: Sequence[StoredFile]) -> list[tuple[float, ...]]:
    """Each site's weight among the holders of each of its classes, by the root of its rows.

    On validation rows that did better than equal weights, or than weights by the rows themselves.
    """
    classes = Voting().offered(files)
    places = [positions(file.card.classes, classes) for file in files]
    roots = [np.sqrt(np.maximum(file.site.rows, 1)) for file in files]  # a noisy count may be 0
    totals = np.bincount(np.concatenate(places), np.concatenate(roots))
    return [tuple((own / totals[at]).tolist()) for own, at in zip(roots, places, strict=True)]


def _member(
    file: StoredFile,
    tables: Mapping[str, ScoreTable],
    score: str,
    rule: str,
    shares: tuple[float, ...],
) -> tuple[Member, Floats | None]:
    """The site's place in the vote, and the percentiles of its familiarity on rows like its own."""
    voter = file.details(Voter)
    gate, familiarity = voter.tables_read(score, rule)
    if rule == WEIGHTED:
        member = Member(
            voter=voter, score=familiarity, bar=None, mean=0, deviation=1, shares=shares
        )
        # A file that was trained for another rule has this score at most, which is a lower bound.
        known = tables.get(familiarity) or tables.get("msp-rotation")
        return member, None if known is None else known.floors().clip(min=0)
    if not {gate, familiarity} <= tables.keys():
        raise OneShotError(
            file.path,
            f"is private, and holds a table only of the score {listing(tables)}",
            "Leave out --score and --rule, or set them under [recipe] before sites train",
        )
    table = tables[gate]
    bar = threshold_of(gate, rule, table) if voter.gating_score(score) else None
    member = Member(voter=voter, score=gate, bar=bar, mean=table.mean, deviation=table.deviation)
    floors = tables[familiarity].floors()
    return member, floors if rule == "confidence" else member.standardised(floors)


def _network_shapes(file: StoredFile, voter: Voter, classes: Sequence[str], prefix: str) -> Shapes:
    if len(voter.class_outputs) != len(classes):
        raise file.refusal("its network does not have one output for each class")
    return voter.architecture.shapes(prefix, name_of(file.path))
