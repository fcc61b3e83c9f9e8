"""Joining rows: altogether, by the values of some columns, or by person."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Floats, Ints
from mptkit.data.counts import Counts
from mptkit.data.people import coded_persons, refuse_row_counter, restarting_column
from mptkit.data.table import combined, numbered, renumbered
from mptkit.errors import InputError
from mptkit.model.copies import make_copies
from mptkit.model.model import Model

MAX_GROUPS = 1000


class Group(NamedTuple):
    labels: tuple[str, ...]
    trees: range  # of the joint model


class Pooled(NamedTuple):
    model: Model  # with a copy for each group
    counts: Floats  # one row
    factors: tuple[str, ...]
    groups: list[Group]
    group_of: Ints  # for each row of the data
    base: Model  # before the copies
    shared: tuple[str, ...]


def pool(model: Model, data: Counts, by: Sequence[str], shared: Sequence[str]) -> Pooled:
    """Groups are the combinations of values that occur, in order of appearance."""
    if not by:
        if shared:
            raise InputError("`shared` names the parameters that groups have in common, so it needs `by`")
        everyone = np.zeros(len(data), np.int64)
        return Pooled(model, data.sums(everyone), (), [], everyone, model, ())
    for factor in by:
        if factor in model.spec.factors or by.count(factor) > 1:
            raise InputError(f"the model would be copied over '{factor}' twice")
    coded = [data.others.coded(data.others.column(factor)) for factor in by]
    group_of, first = combined([own.codes for own in coded])
    if len(first) > MAX_GROUPS:
        raise InputError(
            f"there are {len(first)} groups, and the limit is {MAX_GROUPS}; fit each row instead"
        )
    keys = [tuple(own.labels[own.codes[row]] for own in coded) for row in first]
    cells = [tuple(zip(by, key, strict=True)) for key in keys]
    size = len(model.trees)
    groups = [Group(key, range(g * size, (g + 1) * size)) for g, key in enumerate(keys)]
    joint = Model(make_copies(model.spec, cells, None, shared))
    return Pooled(
        joint, data.sums(group_of).reshape(1, -1), tuple(by), groups, group_of, model, tuple(shared)
    )


def by_person(data: Counts) -> Counts:
    """Where a row is a trial, or a column names each row's condition, join the rows of one id."""
    others = data.others
    if not data.stacked and (not data.conditions or data.id_column is None):
        return data
    people = coded_persons(data)
    if not data.stacked:
        cell, first = combined(
            [people.codes, *(others.coded(others.column(f)).codes for f in data.conditions)]
        )
        for row in np.flatnonzero(first[cell] != np.arange(len(data))).tolist():
            levels = ", ".join(data.column(factor)[row] for factor in data.conditions)
            raise InputError(
                f"{others.place(row)}: {data.id_column} {people.labels[people.codes[row]]} already has a row "
                f"for {levels}; give each person an id of their own, and one row for each condition"
            )
    person, first = renumbered(people.codes)
    refuse_row_counter(data, len(first))
    restart = restarting_column(data, person)
    return replace(data, cells=data.sums(person), others=others.take(first), joined_across=restart)


def joint_sums(data: Counts, pooled: Pooled, owner: Ints) -> Floats:
    """Each owner's counts, in the categories of the model with its copies for the groups."""
    owners, groups = int(owner.max()) + 1, max(len(pooled.groups), 1)
    return data.sums(owner * groups + pooled.group_of, owners * groups).reshape(owners, -1)


def strata(data: Counts, pooled: Pooled, person: Ints) -> list[Ints]:
    """The people who have rows in the same groups and conditions. A lone one joins those who share some."""
    conditions = (data.others.texts(data.others.column(factor)) for factor in data.conditions)
    cells: list[set[Hashable]] = [set() for _ in range(person.max() + 1)]
    for own, *cell in zip(person.tolist(), pooled.group_of.tolist(), *conditions, strict=True):
        cells[own].add(tuple(cell))
    sizes = Counter(map(frozenset, cells))
    homes = {}
    for own, size in sizes.items():
        near = (
            other for other, _ in sizes.most_common() if other != own and other & own and sizes[other] > 1
        )
        homes[own] = own if size > 1 else next(near, own)
    stratum = numbered([homes[frozenset(own)] for own in cells])
    result = np.split(np.argsort(stratum, kind="stable"), np.cumsum(np.bincount(stratum))[:-1])
    for (alone,) in (people for people in result if len(people) == 1):
        row = int(np.argmax(person == alone))
        labels = [
            data.others.texts(data.others.column(name))[row] for name in (*pooled.factors, *data.conditions)
        ]
        where = f"there is one in {', '.join(labels)}" if labels else "the data have one"
        raise InputError(f"that needs several people in each group, and {where}")
    return result
