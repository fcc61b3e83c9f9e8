"""The displays of a scenario, of a power analysis and of a study of recovery."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mptkit.errors import listing
from mptkit.present import numbers
from mptkit.present.columns import grid
from mptkit.present.document import Block, Heading, Lines, warned
from mptkit.present.statements import restrictions
from mptkit.simulation.outcomes import Outcomes
from mptkit.simulation.power import Result
from mptkit.simulation.world import World

_METHODS = {"pooled": "fits to pooled counts", "each": "a fit to each person", "bayes": "hierarchical fits"}


def world_lines(world: World) -> list[str]:
    values, axes = world.values, world.axes
    free = listing((f"{name} = {values[name]:.4g}" for name in world.model.free_parameters), 40)
    sizes = np.unique(world.trials)
    trees = (
        f"{name} {size:,.0f}" for name, size in zip(world.model.trees, world.trials.ravel(), strict=True)
    )
    trials = (
        f"{numbers.count(sizes[0], 'trial')} in each tree"
        if len(sizes) == 1
        else f"trials of {listing(trees, 12)}"
    )
    people = " + ".join(f"{size:,}" for size in world.people)
    lines = [*restrictions(world.model), f"Values: {free}"]
    for name, own in (("sigma", np.sqrt(world.covariance.diagonal())), ("sd", world.sd)):
        spreads = [f"{axis.name} {size:.3g}" for axis, size in zip(axes, own, strict=True) if size]
        lines += [f"Between people, {name}: {listing(spreads)}"] * bool(spreads)
    return [
        *lines,
        f"Size: {people} people, with {trials}" if (world.people > 1).any() else f"Size: {trials}",
    ]


def power_display(result: Result) -> list[Block]:
    what = (
        f"the test of {result.hypothesis}"
        if result.hypothesis
        else "the test of fit"
        if result.world
        else "a χ² test"
    )
    power, n = numbers.decimal(result.power, 3), f"{result.n:,.1f}".removesuffix(".0")
    answer = {
        "power": f"With N = {n}, the power is {power}.",
        "n": f"A power of {result.goal} needs N = {n}.",
        "effect": f"With N = {n}, a power of {result.goal} needs w = {result.w:.4f}.",
    }
    lines = [
        answer[result.sought],
        f"df = {result.df}, α = {result.alpha:g}, w = {result.w:.4f}, λ = {result.noncentrality:.3f}",
    ]
    if result.replicates:
        usual = (
            ""
            if math.isnan(result.power_chi2)
            else f" χ² would give {numbers.decimal(result.power_chi2, 3)}."
        )
        source = f"{numbers.count(result.replicates, 'simulated data set')} (SE {result.se:.3f})"
        lines.append(f"The power, {power}, is from {source}, because {listing(result.reasons)}.{usual}")
        lines += [f"Where the hypothesis is true, {result.size:.1%} are rejected."] * (
            not math.isnan(result.size)
        )
    return [
        Heading(f"Power of {what}"),
        warned(power_warnings(result)),
        Lines(lines),
        Lines(world_lines(result.world) if result.world else []),
    ]


def power_warnings(result: Result) -> list[str]:
    if result.reasons and not result.replicates:
        return [f"χ² does not hold, because {listing(result.reasons)}; the power should be simulated."]
    error = math.sqrt(result.alpha * (1 - result.alpha) / max(result.replicates, 1))
    return [
        f"The pooled test rejects a true hypothesis {result.size:.0%} of the time here, so this power is no "
        "guide. Plan a hierarchical analysis with `recover`."
    ] * (result.size > max(1.3 * result.alpha, result.alpha + 3 * error))


def recovery_warnings(header: Mapping[str, Any], outcomes: Outcomes) -> list[str]:
    done, planned = sum(r["size"] for r in outcomes.records), header["replicates"] * len(header["generators"])
    converged, lines = outcomes.convergence(), []
    if done < planned:
        lines.append(f"The study is not finished: it has {done:,} of {numbers.count(planned, 'data set')}.")
    if not all(converged):
        share = f"{converged.count(False):,} of {numbers.count(len(converged), 'fit')}"
        lines.append(f"{share} did not converge, and are counted all the same.")
    return lines


def recovery_display(
    header: Mapping[str, Any], warnings: Sequence[str], tables: Mapping[str, Mapping[str, Sequence[Any]]]
) -> list[Block]:
    """A column that says nothing is left out."""
    size, level = numbers.count(header["replicates"], "simulated data set"), header["level"]
    each = f" from each of {len(header['generators'])} generators" * (len(header["generators"]) > 1)
    captions = {
        "parameters": f"Estimates, with the coverage of {numbers.percent(level)} intervals:",
        "confusion": "The share of the cases that each model wins:",
        "tests": f"The share rejected at α = {1 - level:.4g}:",
    }
    blocks: list[Block] = [
        Heading(f"Recovery by {_METHODS[header['method']]} in {size}{each}"),
        warned(warnings),
    ]
    for kind, columns in tables.items():
        shown = {
            name: own for name, own in columns.items() if kind == "confusion" or _tells(name, own, header)
        }
        if columns:
            blocks += [
                Lines([captions[kind]]),
                grid(shown, as_given=header["models"] if kind == "confusion" else ()),
            ]
    return blocks


def _tells(name: str, values: Sequence[Any], header: Mapping[str, Any]) -> bool:
    if name in ("generator", "model"):
        return len(header[f"{name}s"]) > 1
    return name != "cases" and (
        name not in ("correlation", "undetermined") or bool(np.nan_to_num(values).any())
    )
