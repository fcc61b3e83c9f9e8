"""Packing a `HierarchicalDesign` into the plain arrays that the compiled sampler reads.

`bayes/kernels/state.py` describes those arrays. The cells are sorted into chunks of one SIMD vector each,
and the cells of a chunk share a tape (a compiled log likelihood), so that a single trial evaluates only
the equation of the category that was observed.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mptkit.arrays import Bools, Floats, Ints
from mptkit.bayes.kernels import state as tables
from mptkit.bayes.trial_packing import compile_trials
from mptkit.engine.native import specialise
from mptkit.engine.simd import WIDTH, allocate
from mptkit.hierarchy.cell_tapes import TapeCells, compile_cells
from mptkit.hierarchy.design import GroupingFactor, HierarchicalDesign, RandomEffect
from mptkit.hierarchy.predictors import by_level, number_rows
from mptkit.hierarchy.scales import Start, starting_values

_FEWEST_CELLS_PER_TAPE = 4 * WIDTH  # with the same categories or trees, for a separate tape to pay

_Numbering: TypeAlias = dict[bytes, int]  # of the design matrices' distinct columns, which are stored once


class Packing(NamedTuple):
    """The arrays that all chains share, and the first contents of the registers that each chain copies."""

    problem: tables.PackedDesign
    registers: Floats  # with the tapes' constants in place
    starts: dict[int, Start]  # for the axes of continuous measures
    sums: tables.TrialSums | None  # with working memory that each chain copies
    summed_instructions: int  # that the sums take for one gradient


def pack(design: HierarchicalDesign, counts: Floats | None = None) -> Packing:
    """Pack a design, with its observed counts or with other `counts` for the same cells."""
    cells = design.frame.cells
    numbering: _Numbering = {}
    coefficients, scales = _pack_coefficients(design, numbering)
    groupings = list(dict.fromkeys(factor.name for factor in design.factors))
    levels = np.full((1 + len(groupings), len(cells.row)), -1, np.int64)
    levels[tables.EVERYONE] = 0
    for factor in design.factors:
        row = levels[1 + groupings.index(factor.name)]
        np.maximum(row, factor.level_of, out=row)
    terms = _pack_random_effects(design, numbering, groupings)
    columns = np.array([np.frombuffer(column) for column in numbering])
    width = WIDTH * int(terms["rows"].max(initial=1))
    factors, stand_ins, weights = _pack_stand_ins(design, coefficients, terms, columns, width)
    # Cells with the same linear predictors are merged, which matters under complete pooling.
    codes = [np.unique(column, return_inverse=True)[1] for column in columns]
    merged, firsts = number_rows([cells.group, *(levels + 1), *codes])
    if design.frame.model.measures:
        assert counts is None
        parts, sums, cost = compile_trials(design, merged, cells.group[firsts])
    else:
        totals = np.zeros((len(firsts), cells.counts.shape[1]))
        np.add.at(totals, merged, cells.counts if counts is None else counts)
        by_tape = _sort(design, totals, cells.group[firsts], levels[:, firsts])
        parts, sums, cost = [compile_cells(design, rows, g, totals[rows]) for g, rows in by_tape], None, 0
    chunks, registers = _pack_cells(design, parts, columns[:, firsts], levels[:, firsts])
    sizes = np.array([len(factor.labels) for factor in design.factors]).reshape(-1, 1)
    unpadded = aligned((np.arange(width) < sizes).astype(float))
    problem = tables.PackedDesign(
        chunks,
        coefficients,
        scales,
        terms,
        np.unique(terms["first"]),
        *_pack_parts(design, coefficients, terms),
        factors,
        unpadded,
        stand_ins,
        weights,
        weights @ weights.T,
    )
    return Packing(problem, registers, starting_values(design.frame), sums, cost)


def aligned(values: Floats) -> Floats:
    """Return a copy that begins on a cache line. The last dimension must be a multiple of `WIDTH`."""
    result = allocate(values.size // WIDTH).reshape(values.shape)
    result[...] = values
    return result


def _number(numbering: _Numbering, column: Floats) -> int:
    return numbering.setdefault(column.tobytes(), len(numbering))


def _fill(records: Any, **fields: float) -> None:
    for name, value in fields.items():
        records[name] = value


def _pack_coefficients(
    design: HierarchicalDesign, numbering: _Numbering
) -> tuple[tables.Records, tables.Records]:
    """Return a record for each coefficient, and one for each precision that some of them share."""
    n_cells = len(design.frame.cells.row)
    coefficients = np.zeros(design.n_coefficients, tables.COEFFICIENT)
    scales = np.zeros(1 + max((fixed.scale for fixed in design.fixed), default=-1), tables.SCALE)
    for axis, interaction, span, prior, scale in design.fixed:
        records = coefficients[span]
        _fill(records, coordinate=axis, scale=scale, stand_in=-1)
        records["column"] = [_number(numbering, column) for column in interaction.columns(n_cells).T]
        if prior.kind == "slope":
            df, sd = prior.as_student()
            _fill(scales[scale], shape=df / 2, rate=df / 2, size=scales[scale]["size"] + len(records))
        elif prior.kind == "mu":
            records["mean"], sd = prior.arguments
        else:  # a beta prior on a probability is a standard normal one on its link, times `beta_prior_factor`
            _fill(
                records, on_probability=True, lean_up=prior.arguments[0] - 1, lean_down=prior.arguments[1] - 1
            )
            sd = 1.0
        records["precision"] = (interaction.sd / sd) ** 2
    return coefficients, scales


def _pack_random_effects(
    design: HierarchicalDesign, numbering: _Numbering, groupings: list[str]
) -> tables.Records:
    """Return a record for each random effect."""
    records = np.zeros(len(design.random_effects), tables.TERM)
    first = 0
    position = math.ceil(design.n_population / WIDTH)
    for f, factor in enumerate(design.factors):
        rows = math.ceil(len(factor.labels) / WIDTH)
        for block in factor.blocks:
            stop = first + len(block.terms)
            _fill(records[first:stop], factor=f, grouping=1 + groupings.index(factor.name), rows=rows)
            _fill(records[first:stop], first=first, stop=stop, df=block.df, levels=len(factor.labels))
            for k, term in enumerate(block.terms, first):
                column = _number(numbering, term.interaction.columns(len(factor.level_of))[:, term.column])
                _fill(records[k], coordinate=term.axis, column=column, entries=block.entry(k - first, 0))
                _fill(records[k], first_kin=k - term.column, kin=term.interaction.size)
                _fill(records[k], position=position, **_prior_fields(term))
            position += rows * len(block.terms)
            first = stop
    return records


def _prior_fields(term: RandomEffect) -> dict[str, float]:
    kind, family, (first, second) = term.priors[0]
    if kind == "xi":
        return {"learnt": True, "xi_bound" if family == "uniform" else "xi_sd": second / term.interaction.sd}
    if kind == "alpha":
        shape, rate = term.priors[1].arguments
        gammas = {"alpha_shape": first, "alpha_rate": second, "beta_shape": shape, "beta_rate": rate}
        return {"learnt": True, "family": tables.BETA, **gammas}
    return {"centre": first} if kind == "mu" else {"family": tables.BETA}


def _pack_parts(
    design: HierarchicalDesign, coefficients: tables.Records, terms: tables.Records
) -> tuple[tables.Records, Ints]:
    """Return the addends of the linear predictors in order of coordinate, and the first of each."""
    parts = [(j, record["column"], tables.EVERYONE) for j, record in enumerate(coefficients)]
    parts += [(k, record["column"], record["grouping"]) for k, record in enumerate(terms)]
    coordinates = np.concatenate([coefficients["coordinate"], terms["coordinate"]])
    order = np.argsort(coordinates, kind="stable")
    firsts = np.searchsorted(coordinates[order], np.arange(len(design.axes) + 1))
    return np.array(parts, tables.PART)[order], firsts


def _pack_stand_ins(
    design: HierarchicalDesign,
    coefficients: tables.Records,
    terms: tables.Records,
    columns: Floats,
    width: int,
) -> tuple[tables.Records, tables.Records, Floats]:
    """For each grouping factor and coefficient, find a random effect that can offset a change in it.

    Such pairs can be updated in the centred parametrisation. Returns the records of the grouping factors,
    those of the pairs, and each pair's weights on the levels.
    """
    factors = np.zeros(len(design.factors), tables.FACTOR)
    pairs: list[tuple[int, int]] = []
    weights = []
    for f, factor in enumerate(design.factors):
        effects = np.flatnonzero(terms["factor"] == f)
        _fill(factors[f], first=effects[0], stop=effects[-1] + 1, first_stand_in=len(pairs))
        for j in np.flatnonzero(np.isin(coefficients["coordinate"], terms["coordinate"][effects])).tolist():
            axis, column = coefficients[j]["coordinate"], columns[coefficients[j]["column"]]
            used = np.flatnonzero(design.frame.trials(axis))
            for k in effects[terms["coordinate"][effects] == axis].tolist():
                found = _level_weights(factor, column, columns[terms[k]["column"]], used)
                if found is not None:
                    if coefficients[j]["stand_in"] < 0:
                        coefficients[j]["stand_in"] = len(pairs)
                    pairs.append((j, k))
                    weights.append(np.pad(found, (0, width - len(found))))
                    break
        factors[f]["stop_stand_in"] = len(pairs)
    return factors, np.array(pairs, tables.STAND_IN), aligned(np.array(weights).reshape(-1, width))


def _level_weights(factor: GroupingFactor, fixed: Floats, random: Floats, used: Ints) -> Floats | None:
    """Return the w for which the columns satisfy fixed = random · w[level] in the used cells, if any does."""
    nonzero = used[random[used] != 0]
    if np.count_nonzero(fixed[used]) > np.count_nonzero(fixed[nonzero]):
        return None
    ratios = fixed[nonzero] / random[nonzero]
    found = by_level(ratios[:, None], factor.level_of[nonzero], len(factor.labels))
    return None if found is None else found[:, 0]


def _pack_cells(
    design: HierarchicalDesign, parts: list[TapeCells], columns: Floats, levels: Ints
) -> tuple[tables.PackedCells, Floats]:
    """Return the cells in chunks, and their tapes' registers. `columns` and `levels` are (rows, cells)."""
    parts = [part for part in parts if part.axes]
    chunks = []
    axes_of_chunk: list[list[int]] = []
    slots = [np.empty(0, np.int64)]  # the cell in each lane, or −1 in the padding
    count_rows = [np.empty((0, WIDTH))]
    instructions = [np.empty((0, 5), np.uint32)]
    code = register = output = inputs = rows = 0  # where the next tape or chunk begins in each array
    for cells, axes, data, tape in parts:
        padding = -len(cells) % WIDTH
        slots.append(np.pad(cells, (0, padding), constant_values=-1))
        padded = np.pad(data, ((0, padding), (0, 0))).reshape(-1, WIDTH, data.shape[1])
        count_rows.append(padded.transpose(0, 2, 1).reshape(-1, WIDTH))
        # With measures, the arguments of the sums over trials follow the gradient.
        by_axis = range(1, 1 + len(axes))
        value = specialise(tape.code, np.delete(tape.outputs, by_axis))
        gradient = specialise(tape.code, tape.outputs[by_axis])
        instructions += [value, gradient]
        sections = (code, code + len(value), code + len(value) + len(gradient))
        for _ in padded:
            chunks.append((*sections, register, output, inputs, len(axes), rows, data.shape[1]))
            axes_of_chunk.append(axes)
            inputs += len(axes)
            rows += data.shape[1]
        code = sections[-1]
        register += tape.n_registers
        output += len(tape.outputs)
    uses = np.zeros((len(design.axes), len(chunks)), bool)
    for number, axes in enumerate(axes_of_chunk):
        uses[axes, number] = True
    row_of = np.cumsum(uses).reshape(uses.shape) - 1
    slot = np.concatenate(slots)
    slot_levels = np.where(slot >= 0, levels[:, slot], -1)
    packed = tables.PackedCells(
        code=np.concatenate(instructions),
        outputs=np.concatenate([np.empty(0, np.int64), *(part.tape.outputs for part in parts)]),
        chunks=np.array(chunks, tables.CHUNK),
        inputs=row_of.T[uses.T],
        counts=aligned(np.concatenate(count_rows)),
        first_row=np.concatenate([[0], np.cumsum(uses.sum(axis=1))]),
        chunk_of=np.nonzero(uses)[1].copy(),
        coordinate_of=np.nonzero(uses)[0].copy(),
        uses=uses,
        links=np.array([axis.link.kind for axis in design.axes]),
        columns=aligned(np.where(slot >= 0, columns[:, slot], 0.0)),
        levels=np.ascontiguousarray(np.maximum(slot_levels, 0), np.uint32),
        runs=_consecutive_levels(slot_levels.reshape(len(levels), -1, WIDTH)),
    )
    return packed, np.concatenate([np.empty((0, WIDTH)), *(part.tape.registers() for part in parts)])


def _sort(
    design: HierarchicalDesign, counts: Floats, group: Ints, levels: Ints
) -> Iterator[tuple[int, Ints]]:
    """Yield the group and the cells of each tape.

    Where participants have many cells, these are shuffled, because adding to one sum repeatedly is slow.
    Cells that have the same categories, or else the same trees, then get a tape with only those equations.
    """
    has_category: Bools = counts > 0
    has_tree = np.logical_or.reduceat(has_category, [tree.start for tree in design.frame.trees], axis=1)
    for g in np.unique(group).tolist():
        rest = np.flatnonzero(group == g)
        if len(levels) > 1 and len(np.unique(levels[1, rest])) < len(rest):
            rest = np.random.default_rng(0).permutation(rest)
            for patterns in (has_category, has_tree):
                _, pattern, sizes = np.unique(patterns[rest], axis=0, return_inverse=True, return_counts=True)
                yield from ((g, rest[pattern == k]) for k in np.flatnonzero(sizes >= _FEWEST_CELLS_PER_TAPE))
                rest = rest[sizes[pattern] < _FEWEST_CELLS_PER_TAPE]
        if len(rest):
            yield g, rest


def _consecutive_levels(levels: Ints) -> Ints:
    """Find the chunks whose effects can be loaded as one vector, because their levels are consecutive.

    `levels` has the shape (groupings, chunks, lanes), and is −1 where a cell has no level.
    """
    first = levels[:, :, 0]
    in_step = ((levels == first[:, :, None] + np.arange(WIDTH)) | (levels < 0)).all(axis=2)
    rows = np.where(in_step & (first % WIDTH == 0), first // WIDTH, tables.MIXED)
    return np.ascontiguousarray(np.where((levels <= 0).all(axis=2), tables.ALL_FIRST, rows))
