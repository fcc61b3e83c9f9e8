"""Data with a row for each trial, or for each category with its count."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from mptkit.arrays import Bools, Ints
from mptkit.data.conditions import refuse_repeats
from mptkit.data.counts import Counts, Origin, Tally
from mptkit.data.matching import SEPARATORS
from mptkit.data.summaries import refuse_summary_people
from mptkit.data.table import Coded, Table, combined
from mptkit.data.variables import MISSING
from mptkit.errors import InputError, MismatchError, excerpt, listing, unknown
from mptkit.model.names import label_of
from mptkit.model.specification import Specification

_FOLDS: tuple[Callable[[str], str], ...] = (str, str.casefold)
_MOST_KINDS = 100_000  # of rows, by their tree, response and conditions


class TrialLayout(NamedTuple):
    """The names of the columns."""

    response: Sequence[str]
    tree: Sequence[str]
    weight: str | None  # the count that a row stands for
    labels: Mapping[Any, Any]  # the model's label for one in the data, or such a mapping for a column
    drop: bool  # the rows that match no category

    @property
    def columns(self) -> list[str]:
        return [*self.response, *self.tree, *filter(None, [self.weight])]


def tally(table: Table, spec: Specification, id_column: str | None, layout: TrialLayout) -> Counts:
    """Counts with a row for each row of the table, so that its other columns can serve as predictors."""
    if not len(table):
        raise InputError(f"{table.name} has no rows")
    conditions = tuple(factor for factor in spec.factors if table.find(factor))
    naming = [table.column(name) for name in (*layout.response, *layout.tree, *conditions)]
    kinds = _Kinds(table, naming, len(layout.response), len(layout.tree))
    category = kinds.categories(spec, conditions, layout)[kinds.of_row]
    idle, lost, notes = kinds.idle[kinds.of_row], category < 0, []
    if idle.any():
        notes.append(f"Skipped {_rows(idle.sum())} with neither a tree nor a response.")
    if (lost & ~idle).any():
        if not layout.drop or lost.all():
            raise kinds.refusal(spec, lost & ~idle, layout.drop)
        notes.append(f"Dropped, as {kinds.description(lost & ~idle)}.")
    if lost.all():
        raise InputError(f"{table.name} has no row with a tree and a response")
    if lost.any():
        table, category = table.take(np.flatnonzero(~lost)), category[~lost]
    taken, weights = naming[: len(layout.response)], np.ones(len(table))
    if layout.weight is not None:
        taken.append(table.column(layout.weight))
        weights = table.counts(taken[-1])
        if np.isnan(weights).any():
            raise table.fault(int(np.isnan(weights).argmax()), taken[-1], "the cell is empty or NaN")
    trees = tuple(table.spelling(name) for name in layout.tree)
    origin = Origin(notes=tuple(notes))
    counts = Counts(
        Tally(category, weights), spec, table.without(taken), id_column, conditions, trees, None, origin
    )
    if layout.weight is not None:
        refuse_summary_people(counts)
        _refuse_repeats(counts, Tally(category, weights))
    return counts


def _refuse_repeats(data: Counts, cells: Tally) -> None:
    first = 0
    for tree in data.spec.trees:
        own, first = np.arange(first, first + len(tree.categories)), first + len(tree.categories)
        if set(data.conditions) - dict(tree.levels).keys():
            rows = np.flatnonzero(np.isin(cells.category, own))
            counts = (cells.category[rows, None] == own) * cells.weight[rows, None]
            refuse_repeats(counts, tree, data.others.take(rows), data.conditions, data.id_column)


class _Kinds:
    """The distinct combinations of labels in the columns that name a row's category."""

    def __init__(self, table: Table, naming: list[int], responses: int, trees: int) -> None:
        self._table, self._naming, self._responses, self._end = table, naming, responses, responses + trees
        coded = [table.coded(column, filled=False) for column in naming]
        self.of_row, self._first = combined([own.codes for own in coded])
        if len(self._first) > _MOST_KINDS:
            names = listing(f"'{table.header[column]}'" for column in naming)
            raise InputError(f"in {table.name}, {names} have over {_MOST_KINDS:,} values, so are no labels")
        self._keys = list(zip(*(Coded(c.codes[self._first], c.labels).expand() for c in coded), strict=True))
        # Experiment programs write such rows for instructions and pauses.
        self.idle = np.array([trees > 0 and not any(key[: self._end]) for key in self._keys])

    def categories(self, spec: Specification, conditions: Sequence[str], layout: TrialLayout) -> Ints:
        """Of each kind, or −1."""
        table, end, finder = self._table, self._end, _Finder(spec)
        renamed, result = _renamings(table, self._naming[:end], layout.labels), np.full(len(self._keys), -1)
        for kind in np.flatnonzero(~self.idle).tolist():
            key, row = self._keys[kind], int(self._first[kind])
            labels = [own.get(label, label) for own, label in zip(renamed, key, strict=False)]
            levels = dict(zip(conditions, key[end:], strict=True))
            found = finder.find(labels[self._responses :], labels[: self._responses], levels)
            if len(found) > 1:
                rivals = listing(spec.categories[k] for k in found)
                absent = [f"`{factor}`" for factor in spec.factors if factor not in conditions]
                fix = f"add a column {listing(absent)}" if absent else "name the column of the tree (`tree`)"
                raise InputError(f"{table.place(row)}: '{key[0]}' could be {rivals}; {fix}")
            for factor, label in levels.items():
                known = spec.factors[factor]
                misspelt = label.casefold() in map(str.casefold, known)
                harmless = label in MISSING if found else layout.drop and not misspelt
                if label not in known and not harmless:
                    reason = unknown("level", label, spec.factors[factor]) if label else "the cell is empty"
                    raise table.fault(row, table.column(factor), reason)
            result[kind] = found[0] if found else -1
        return result

    def description(self, lost: Bools) -> str:
        """Such as "3 of 80 rows match no category: 2 with key 'x' and 1 with key empty"."""
        names = [self._table.header[column] for column in self._naming]
        sizes = np.bincount(self.of_row[lost])
        commonest = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist()
        examples = [f"{sizes[k]:,} with ({_spelled(names, self._keys[k])})" for k in commonest[:4]]
        total, more = int(lost.sum()), ["others"] * (len(commonest) > 4)
        share = f"{total:,} of {_rows(len(lost))}"
        return f"{share} match{'es' * (total == 1)} no category: {listing(examples + more)}"

    def refusal(self, spec: Specification, lost: Bools, dropping: bool) -> InputError:
        trees = {tree.base: "/".join(c.label for c in tree.categories) for tree in spec.trees}
        return MismatchError(
            f"{self._table.place(int(lost.argmax()))}: {self.description(lost)}. The model's "
            f"trees and categories are {listing((f'{tree} ({own})' for tree, own in trees.items()), 8)}; map "
            f"other labels with `labels`{', or leave such rows out with `drop`' * (not dropping)}",
            int((~lost).sum()),
        )


class _Finder:
    """The categories by the labels that may name their tree and response, exactly and in any letter case."""

    def __init__(self, spec: Specification) -> None:
        pairs = [(tree, category) for tree in spec.trees for category in tree.categories]
        self._levels = [tree.levels for tree, _ in pairs]
        self._indexes: list[dict[tuple[str | None, str], dict[int, None]]] = [{}, {}]
        for k, (tree, category) in enumerate(pairs):
            # `yes` is the response of a category `yes`, and of `old.yes` in tree `old`.
            short = (category.label.removeprefix(tree.base + sign) for sign in SEPARATORS)
            for response in {category.base, category.label, *short}:
                for index, fold in zip(self._indexes, _FOLDS, strict=True):
                    for name in (None, fold(tree.base), fold(tree.name)):
                        index.setdefault((name, fold(response)), {})[k] = None

    def find(self, tree: list[str], response: list[str], levels: dict[str, str]) -> list[int]:
        for index, fold in zip(self._indexes, _FOLDS, strict=True):
            for trees in _joinings([fold(label) for label in tree]) if tree else [[None]]:
                for responses in _joinings([fold(label) for label in response]):
                    named = {k for t in trees for r in responses for k in index.get((t, r), ())}
                    found = [k for k in named if all(levels.get(f, own) == own for f, own in self._levels[k])]
                    if found:
                        return sorted(found)
        return []


def _joinings(labels: list[str]) -> Iterator[Sequence[str | Any]]:
    """For each order of the labels, the ways to join them."""
    for order in permutations(labels) if len(labels) <= 3 else [labels]:
        yield [sign.join(order) for sign in (*SEPARATORS, "")] if len(order) > 1 else order


def _renamings(table: Table, columns: list[int], labels: Mapping[Any, Any]) -> list[dict[str, str]]:
    """For each of the columns. Its own labels override those for all."""
    own = {table.column(name): new for name, new in labels.items() if isinstance(new, Mapping)}
    for column in own.keys() - columns:
        raise InputError(
            f"`labels` are for the tree and the response, and '{table.header[column]}' is neither"
        )
    general = {old: new for old, new in labels.items() if not isinstance(new, Mapping)}
    return [
        {label_of(old).strip(): label_of(new) for old, new in {**general, **own.get(column, {})}.items()}
        for column in columns
    ]


def _spelled(names: list[str], key: tuple[str, ...]) -> str:
    return ", ".join(
        f"{n} {excerpt(label) if label else 'empty'}" for n, label in zip(names, key, strict=False)
    )


def _rows(number: int) -> str:
    return f"{number:,} row{'s' * int(number != 1)}"
