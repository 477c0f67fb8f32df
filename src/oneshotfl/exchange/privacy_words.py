"""What a file's guarantee means, and where it ends, for readers who are not specialists."""

import math
from statistics import NormalDist

from oneshotfl.common.wording import listing
from oneshotfl.data.modalities import modality_of
from oneshotfl.formats.card import Card, Guarantee, NoGuarantee, NoPrivacy, Protection

_LONG_SHOT = 1e-6
_USES = {"calibrate": "calibration", "unlabelled": "--unlabelled"}


def privacy_words(card: Card) -> list[str]:
    terms, words = card.privacy, []
    if isinstance(terms, Guarantee):
        words += [_meaning(card, terms), *_exceptions(card, terms)]
    elif isinstance(terms, Protection):
        words.append(
            f"{'Its sums have' if card.site else 'Some sums behind it have'} the noise of release "
            f"0.2, which is ε = {terms.epsilon:.3g} at δ = {terms.delta:g} for {terms.unit}. The "
            "counts are exact, and a person with several rows is protected less."
        )
    elif isinstance(terms, NoGuarantee) and not card.is_simulated:
        words.append(
            "Its counts, class names and score tables have noise, but the weights have no "
            "guarantee. With --epsilon a network trains privately, and the whole file has one."
        )
    if card.site and card.task.group:
        words.append(
            f"Its rows were grouped by '{card.task.group}', and a group counts as one. It holds no "
            "group's name."
        )
    secure, is_noisy = card.task.secure, not isinstance(terms, NoPrivacy)
    is_shared = getattr(terms, "shared_among", 1) > 1 or (card.site is None and is_noisy)
    if secure and secure.colluding is not None and is_shared:
        words.append(
            "The sites share the noise, so this holds for their total, while at most "
            f"{secure.colluding} of them collude with the receiver."
        )
    if secure and card.is_masked:
        words.append(
            f"Its sums are masked for the run '{secure.run}', and make sense only when added to "
            f"those of all {len(secure.sites)} sites. The total still reveals the sum and count of "
            "a class that only this site holds."
        )
    return words + trust_words(card) + privacy_warnings(card)


def trust_words(card: Card) -> list[str]:
    """Whom the guarantee relies on, where a task has helpers."""
    words, trusted = [], card.guarantee.helpers if card.guarantee else {}
    if card.site and card.task.helpers:
        words.append(
            f"Its sums are masked. Only the receiver with the key {card.task.helpers.receiver} can "
            "read them, in a total, after each helper has added noise."
        )
        if card.guarantee and not trusted:
            words.append(
                "It trusts no helper, and so has noise of its own too. To leave the noise to a "
                "helper, pass --trust with its .pub file, and keep the task's ε and δ."
            )
    if trusted:
        names = ", ".join(f"{name} ({key})" for name, key in trusted.items())
        who = f"the helper {names}" if len(trusted) == 1 else f"at least one of the helpers {names}"
        together = "That helper and the receiver" if len(trusted) == 1 else "They and the receiver"
        words.append(
            f"It trusts {who} to add the noise, and not to collude with the receiver. {together} "
            "together could read the exact sums of a site that trusts them."
        )
    return words


def privacy_warnings(card: Card) -> list[str]:
    """Where a file looks protected and is not."""
    words = []
    if card.is_simulated:
        words.append(
            "It comes from a simulation, whose noise anyone can compute from the seed, so it has "
            "no guarantee. Guard it like the rows themselves."
        )
    if card.unprotected_rows:
        uses = listing(_USES.get(use, use) for use in card.unprotected_rows)
        words.append(
            f"Its maker's own rows went into it with no noise (through {uses}), and no "
            "guarantee covers them. Guard it like those rows."
        )
    return words


def _meaning(card: Card, terms: Guarantee) -> str:
    who = terms.protected.partition(",")[0]
    scope = "Everything in this file that comes from the site's rows"
    if card.site is None:
        scope = "Everything that it has from any one site's file"
    if terms.mu is None:
        most = _LONG_SHOT * math.exp(terms.epsilon)
    else:
        most = NormalDist().cdf(NormalDist().inv_cdf(_LONG_SHOT) + terms.mu)
    odds = math.floor(1 / (most + terms.delta))  # μ leaves out the chance that a lone name passes
    limit = f"is right at most one time in {odds:,}" if odds > 1 else "may, at this ε, be right"
    return (
        f"{scope} is differentially private for each {who}, at ε = {terms.epsilon:g} and δ = "
        f"{terms.delta:g}. Random noise limits how much the file can depend on any one {who}, "
        "whatever else its reader knows, so it shows what is typical of many and little of one. "
        f"A guess about a {who} that would be right one time in a million without their data "
        f"{limit} with it."
    )


def _exceptions(card: Card, terms: Guarantee) -> list[str]:
    words = []
    if modality_of(card.task).has_scales:
        words.append("The task is not covered: its scales and values may come from such rows.")
    if card.task.helpers and card.task.helpers.centre:
        words.append("The task holds a noisy mean of its sample, which is a release of its own.")
    if card.details.get("recipe", {}).get("outside_weight"):
        words.append("The --outside rows count as public, and are not covered.")
    if terms.class_list == "unprotected":
        words.append("The list of classes was read from the data, and is unprotected.")
    return words
