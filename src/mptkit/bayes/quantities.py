"""The named quantities of a population, and contrasts among them.

A quantity is a function of the draws that users read and refer to by a name such as `median[P]`,
`sigma[P]`, `rho[P,M]` or `slope[P,age]`. A contrast is an expression in those names, such as
`median[P[young]] - median[P[old]]`.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Floats
from mptkit.errors import InputError, excerpt, listing, unknown
from mptkit.hierarchy.design import CovarianceBlock, Draws, GroupingFactor, HierarchicalDesign
from mptkit.hierarchy.formulas import plain_spelling
from mptkit.hierarchy.populations import COMPLETE_POOLING
from mptkit.hierarchy.predictors import Interaction
from mptkit.model.expressions import FUNCTIONS, evaluate
from mptkit.model.parser import NAME, composed, parse_expression, split_arguments

_NUMBER_OR_NAME = re.compile(rf"[0-9.]+(?:[eE][-+]?[0-9]+)?|({NAME})")
_DEFINITION = re.compile(rf"\s*({NAME})\s*=(?!=)(.*)", re.S)
_COMPARISON = re.compile("[<>]=?|[≤≥]")


class Quantity(NamedTuple):
    """The draws of one quantity, with the names by which users can refer to it."""

    kind: str  # how its name begins; or "group" for a summary in one condition, or "value" for a constant
    names: tuple[str, ...]  # several if restrictions make parameters equal
    draws: Floats


def population_quantities(design: HierarchicalDesign, draws: Draws) -> list[Quantity]:
    """Return the summaries of every axis, then the slopes, then the random effects' SDs and correlations."""
    quantities = []
    for position, axis in enumerate(design.axes):
        varies = position in design.varying
        population = design.population if varies else COMPLETE_POOLING
        for label, _, levels in [("", (), {}), *design.level_combinations(position)]:
            summaries = population.summarise(design, draws, position, levels)
            quantities += name_summaries(axis.names, summaries, label, varies=varies)
    for position, interaction, span, _, _ in design.fixed:
        effects = draws.population[:, span] @ interaction.coding.T
        for label, slope in zip(interaction.labels, effects.T, strict=True):
            if label:
                names = _names("slope", design.axes[position].names, label)
                quantities.append(Quantity("slope", names, slope))
    for factor in design.factors if design.population.is_normal else ():
        for block in factor.blocks:
            quantities += _sds_and_correlations(design, factor, block, draws)
    return quantities


def location_quantities(design: HierarchicalDesign, draws: Draws) -> list[Quantity]:
    """Return the intercepts μ and any cell means. They need no monitoring, as a median rises with μ."""
    quantities = [
        Quantity("mu", _names("mu", design.axes[axis].names), draws.population[:, intercept.span.start])
        for axis, intercept in design.intercepts.items()
    ]
    for axis, term in design.cell_means.items():
        for label, predictors, levels in design.level_combinations(axis):
            if Interaction(predictors).name == term:
                mu = design.moments(draws, [axis], levels)[0][:, 0]
                quantities.append(Quantity("group", _names("mu", design.axes[axis].names, label), mu))
    return quantities


def monitored(design: HierarchicalDesign, draws: Draws) -> Floats:
    """Return the columns that must converge: the population, and without pooling every participant too."""
    columns = np.array([quantity.draws for quantity in population_quantities(design, draws)]).T
    if not design.population.is_unpooled:
        return columns
    return np.hstack([columns.astype(draws.effects.dtype), draws.effects])  # in single precision


def monitored_names(design: HierarchicalDesign, quantities: list[Quantity]) -> list[str]:
    """Return a name for each column of `monitored`, given the population's quantities."""
    names = [quantity.names[0] for quantity in quantities]
    for factor, term, _ in design.random_effects if design.population.is_unpooled else ():
        names += [f"{design.axes[term.axis].name} of {factor.name} {label}" for label in factor.labels]
    return names


def name_summaries(
    names: tuple[str, ...], summaries: Mapping[str, Floats], condition: str = "", *, varies: bool = True
) -> list[Quantity]:
    """Turn a parameter's summaries over the population, overall or in one condition, into quantities.

    A parameter that does not vary has a single value, which also answers to `median[…]` and `mean[…]`.
    """
    if not varies and not condition:
        aliases = (*names, *_names("median", names), *_names("mean", names))
        return [Quantity("value", aliases, summaries["median"])]
    return [
        Quantity("group" if condition else kind, _names(kind, names, condition), summaries[kind])
        for kind in (summaries if varies else ["median"])
    ]


def _names(kind: str, names: tuple[str, ...], qualifier: str = "") -> tuple[str, ...]:
    return tuple(f"{kind}[{name},{qualifier}]" if qualifier else f"{kind}[{name}]" for name in names)


def _sds_and_correlations(
    design: HierarchicalDesign, factor: GroupingFactor, block: CovarianceBlock, draws: Draws
) -> Iterator[Quantity]:
    """Yield a block's σ and ρ. A ρ is left out unless some level of the factor has trials for both axes."""
    suffix = "" if factor.is_participants else f"|{factor.name}"
    axes, labels, weights = zip(*_reported_effects(design, block), strict=True)
    informed = {axis: np.bincount(factor.level_of + 1, design.frame.trials(axis))[1:] > 0 for axis in axes}
    covariance = np.array(weights) @ block.covariance(draws.population) @ np.array(weights).T
    sigmas = np.sqrt(np.einsum("nkk->kn", covariance))
    for sigma, names in zip(sigmas, labels, strict=True):
        yield Quantity("sigma", tuple(f"sigma[{name}{suffix}]" for name in names), sigma)
    for a, b in combinations(range(len(axes)), 2):
        if (informed[axes[a]] & informed[axes[b]]).any():
            pairs = tuple(f"rho[{x},{y}{suffix}]" for x, y in product(labels[a], labels[b]))
            yield Quantity("rho", pairs, covariance[:, a, b] / (sigmas[a] * sigmas[b]))


def _reported_effects(
    design: HierarchicalDesign, block: CovarianceBlock
) -> Iterator[tuple[int, list[str], Floats]]:
    """Yield the axis, the names and the weights on the block's terms of each random effect to report.

    A factor is sampled as contrasts, but reported as the effects of its levels. The second of two levels
    mirrors the first, and is left out.
    """
    for first, (axis, interaction, column, _) in enumerate(block.terms):
        if column:
            continue
        sizes = [len(predictor.labels) for predictor in interaction.predictors]
        for label, row, level in zip(interaction.labels, interaction.coding, np.ndindex(*sizes), strict=True):
            if (1, 2) not in zip(level, sizes, strict=True):  # not the second of two levels
                weights = np.pad(row, (first, len(block.terms) - first - len(row)))
                names = [f"{name}:{label}" if label else name for name in design.axes[axis].names]
                yield axis, names, weights


class NameLookup:
    """Finds a quantity by its name, in any of the spellings that a formula would allow."""

    def __init__(self, known: Collection[str]) -> None:
        self._known = known
        self._by_key = {_spelling_key(name): name for name in known}

    def find(self, name: str) -> str | None:
        return name if name in self._known else self._by_key.get(_spelling_key(name))

    def centre(self, parameter: str) -> str | None:
        """Find the median of a bare parameter, or the mean for a population that has no median.

        Labels name a copy, and then a formula's condition: `d[young]`, `d[load=high]`, `d[high]`.
        """
        base, _, rest = parameter.partition("[")
        labels = split_arguments(rest[:-1])
        copy = f"{base}[{','.join(labels[:-1])}]" if len(labels) > 1 else base
        for kind in ("median", "mean"):
            found = self.find(f"{kind}[{parameter}]") or (
                labels and self.find(f"{kind}[{copy},{labels[-1]}]")
            )
            if found:
                return found
            level = re.escape(f"={plain_spelling(labels[-1])}]") if labels else "(?!)"
            pattern = re.compile(re.escape(f"{kind}[{copy},") + f"[^=]+{level}")
            if len(candidates := list(filter(pattern.fullmatch, self._known))) == 1:
                return candidates[0]
        return None

    def resolve(self, name: str, text: str) -> str:
        """Return the standard spelling, or raise an InputError that quotes `text`, where the name occurs."""
        if found := self.find(name):
            return found
        starts = (f"{name[:-1]}[",) if "[" in name else (f"{name}[", f"median[{name}[", f"mean[{name}[")
        if copies := [known for known in self._known if known.startswith(starts)]:
            reason = f"there is no {name}, but one for each copy: {listing(copies, 6)}"
        else:
            reason = unknown("quantity", name, self._known)
        raise InputError(f"in {excerpt(text)}, {reason}")


def _spelling_key(name: str) -> tuple[str, ...]:
    """Return what all spellings of a name share. The two terms of a correlation may come in either order."""
    kind, _, rest = name.strip().partition("[")
    inside, _, grouping = rest[:-1].partition("|")
    first, *others = split_arguments(inside) or [""]
    parts = [plain_spelling(first), plain_spelling(",".join(others))]
    return (kind, *(sorted(parts) if kind == "rho" else parts), plain_spelling(grouping), rest[-1:])


def split_definition(text: str, taken: Collection[str]) -> tuple[str, str]:
    """Split a text such as `delta = a - b` into its name, which is "" if it has none, and its expression."""
    match = _DEFINITION.fullmatch(composed(text))
    if match and match[1] in taken:
        remedy = "give it a name of its own, or for a difference write a - b"
        raise InputError(f"in {excerpt(text)}, the name {match[1]} is already in use; {remedy}")
    return (match[1], match[2].strip()) if match else ("", text.strip())


def contrast(text: str, quantities: Mapping[str, Floats]) -> tuple[Floats, str]:
    """Return the draws of an expression in the quantities. `a > b` and `b < a` are both read as a − b.

    Also return the expression with each bare parameter, such as `d`, written as the summary that it means.
    """
    expression, values, meaning = _with_placeholders(text, quantities)
    signs = _COMPARISON.findall(expression)
    try:
        sides = [evaluate(parse_expression(side), values) for side in _COMPARISON.split(expression)]
    except InputError:
        sides = []
    if not values or len(sides) not in (1, 2):
        example = next(iter(quantities))
        raise InputError(f"{excerpt(text)} is not an expression or one comparison, such as '{example} > 0.5'")
    with np.errstate(invalid="ignore"):
        draws = (sides[0] - sides[1]) * (1 if signs[0][0] in ">≥" else -1) if signs else sides[0]
    return np.asarray(draws), meaning


def _with_placeholders(text: str, quantities: Mapping[str, Floats]) -> tuple[str, dict[str, Floats], str]:
    """Replace each quantity by a plain name that the parser of equations can read.

    Returns:
        That text, the draws of each plain name, and the original text with its bare parameters spelt out.
    """
    lookup = NameLookup(quantities)
    values: dict[str, Floats] = {}
    done = meaning = ""
    rest = composed(text)
    while match := _NUMBER_OR_NAME.search(rest):
        word = _name_with_brackets(match, lookup) if match[1] else match[0]
        before, rest = rest[: match.start()], rest[match.start() + len(word) :]
        if match[1] and not (word in FUNCTIONS and rest.lstrip().startswith("(")):
            placeholder = "_" * (len(values) + 1)
            word = word if lookup.find(word) else lookup.centre(word) or word
            values[placeholder] = quantities[lookup.resolve(word, text)]
            done += before + placeholder
        else:
            done += before + word
        meaning += before + word
    return done + rest, values, meaning + rest


def _name_with_brackets(word: re.Match[str], lookup: NameLookup) -> str:
    """Extend a word over the brackets that follow it. A label may itself have brackets, as "(4, 8]" does."""
    text = word.string[word.start() :]
    if not text.startswith("[", len(word[0])):
        return word[0]
    options = [text[: k + 1] for k, character in enumerate(text) if character == "]"]
    balanced = (option for option in options if option.count("[") == option.count("]"))
    return next((name for name in options if lookup.find(name) or lookup.centre(name)), None) or next(
        balanced, text
    )
