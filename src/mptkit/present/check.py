"""The displays of a model's checks."""

from collections.abc import Mapping, Sequence
from typing import Any

from mptkit.errors import listing
from mptkit.likelihood.checking import Identifiability
from mptkit.likelihood.relations import TRIALS, Mimicry
from mptkit.model.model import Model
from mptkit.present import numbers
from mptkit.present.columns import grid
from mptkit.present.document import Block, Heading, Lines
from mptkit.present.statements import restrictions


def check_display(model: Model, found: Identifiability) -> list[Block]:
    free = model.free_parameters
    sizes = (
        f"{numbers.count(len(model.trees), 'tree')} and {numbers.count(len(model.categories), 'category')}"
    )
    nominal = f" (counting parameters would give {found.df_nominal})" * (found.df != found.df_nominal)
    verdict = "The model is locally identified."
    if found.unidentified:
        verdict = (
            f"The model is not identified: no data can determine {listing(found.unidentified, 60)}. "
            f"It needs at least {numbers.count(len(free) - found.rank, 'more restriction')}."
        )
    facts = [
        "Every tree sums to 1.",
        f"Free parameters: {len(free)}" + f" ({listing(free, 60)})" * bool(free),
        f"Rank: {found.rank}",
        f"Degrees of freedom: {found.df}{nominal}",
    ]
    return [Heading(f"Model of {sizes}"), Lines(restrictions(model)), Lines(facts), Lines([verdict])]


def retrieval_display(points: int, columns: Mapping[str, Sequence[Any]]) -> list[Block]:
    lost = [name for name, share in zip(columns["parameter"], columns["recovered"], strict=True) if share < 1]
    verdict = f"{listing(lost)} did not always come back." if lost else "Every parameter came back."
    return [Lines([f"Fits to the exact probabilities of {points:,} random points: {verdict}"]), grid(columns)]


def relation_display(kind: str, points: int, by_other: Mimicry, by_this: Mimicry) -> list[Block]:
    verdicts = {
        "equivalent": "The two models are equivalent.",
        "nested": "This model is nested in the other.",
        "wider": "The other model is nested in this one.",
        "neither": "Neither model is nested in the other.",
    }
    lines = [
        f"{who} reproduced {own.reproduced:.1%} of {whose} {points:,} points"
        + (
            "."
            if own.always
            else f", and missed by up to G² = {own.worst_g2:.3g} for {TRIALS:,} trials a tree."
        )
        for who, whose, own in (
            ("The other model", "this one's", by_other),
            ("This model", "the other's", by_this),
        )
    ]
    return [Lines([verdicts[kind], *lines])]
