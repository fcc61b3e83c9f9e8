"""The display of a model's check."""

from mptkit.errors import listing
from mptkit.likelihood.structure import Structure
from mptkit.model.model import Model
from mptkit.present import numbers
from mptkit.present.document import Block, Heading, Lines
from mptkit.present.statements import restrictions


def check_display(model: Model, structure: Structure) -> list[Block]:
    free = model.free_parameters
    sizes = (
        f"{numbers.count(len(model.trees), 'tree')} and {numbers.count(len(model.categories), 'category')}"
    )
    nominal = f" (counting parameters would give {structure.df_nominal})" * (
        structure.df != structure.df_nominal
    )
    verdict = "The model is locally identified."
    if structure.unidentified:
        verdict = (
            f"The model is not identified: no data can determine {listing(structure.unidentified, 60)}. "
            f"It needs at least {numbers.count(len(free) - structure.rank, 'more restriction')}."
        )
    facts = [
        "Every tree sums to 1.",
        f"Free parameters: {len(free)}" + f" ({listing(free, 60)})" * bool(free),
        f"Rank: {structure.rank}",
        f"Degrees of freedom: {structure.df}{nominal}",
    ]
    return [Heading(f"Model of {sizes}"), Lines(restrictions(model)), Lines(facts), Lines([verdict])]
