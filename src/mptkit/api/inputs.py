"""From what users pass (paths, names, dataframes) to a `Model` and `Counts`."""

import logging
import os.path
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from mptkit import catalog
from mptkit.data.counts import ID_NAMES, Counts, tabulate
from mptkit.data.matching import header_words
from mptkit.data.table import Table
from mptkit.errors import InputError, excerpt, listing, unknown
from mptkit.formats.delimited import read_delimited
from mptkit.formats.frames import is_single, read_array, read_frame, read_mapping
from mptkit.formats.text import read_text
from mptkit.model.model import Model

ModelLike: TypeAlias = Model | str | PathLike[str]


def read_model(
    source: str | PathLike[str],
    *,
    format: Literal["eqn", "easy"] | None = None,
    categories: Sequence[str] | None = None,
) -> Model:
    """Read a model file, in EQN or MPTinR's "easy" format, or take a model from the catalogue by name.

    The format is told from the text unless given. `categories` names the lines of an easy model.
    """
    if not isinstance(source, str | PathLike):
        raise InputError(
            f"a model must be a Model, a file's path or a catalogue name, not {type(source).__name__}"
        )
    name = str(source)
    if "\n" in name:
        raise InputError(
            f"{excerpt(name)} is not a file's name; to read equations from text, use Model.parse"
        )
    path = _path(source)
    if not path.suffix and len(path.parts) == 1 and not os.path.isfile(path):
        build = catalog.MODELS.get(name.replace("_", "-"))
        if build is None:
            raise InputError(unknown("file or catalogue model", name, catalog.MODELS))
        return build()
    model = Model.parse(read_text(path), format=format, categories=categories, source=str(path))
    for note in model.notes:
        logging.getLogger("mptkit").warning("Note: %s", note)
    return model


def read_data(source: Any, model: ModelLike, *, id: str | None = None) -> Counts:
    """Read counts that have a column for each of the model's categories, matched by name.

    `source` is the path of a CSV file, any dataframe, or a mapping from categories to counts. `id` names
    the column that identifies a row; by default it is one called id, subject or participant.
    """
    spec = as_model(model).spec
    if isinstance(source, Counts):
        if source.categories == spec.categories and id is None:
            return source
        others = source.others
        header, columns = [*others.header, *source.categories], [*others.columns, *source.values.T]
        table = replace(others, header=header, columns=columns, delimiter=",", taken=())
        return tabulate(table, spec, source.id_column if id is None else id)
    if isinstance(source, str | PathLike):
        path = _path(source)
        table = read_delimited(read_text(path), str(path), header_words(spec), len(spec.categories))
        return tabulate(table, spec, id)
    if isinstance(source, list | tuple | np.ndarray):
        return tabulate(read_array(source, spec), spec, id)
    if isinstance(source, Mapping):
        counts = tabulate(read_mapping(source), spec, id)
        if all(map(is_single, source.values())):
            _refuse_stray_counts(counts.others, id, spec.categories)
        return counts
    is_series = getattr(source, "ndim", None) == 1 and hasattr(source, "items")
    return tabulate(read_mapping(source) if is_series else read_frame(source), spec, id)


def as_model(model: ModelLike) -> Model:
    return model if isinstance(model, Model) else read_model(model)


def _path(source: str | PathLike[str]) -> Path:
    return Path(os.path.expanduser(source))


def _refuse_stray_counts(others: Table, id_column: str | None, categories: Sequence[str]) -> None:
    """In {category: count}, a number under another key is a count that would be dropped."""
    pairs = zip(others.header, others.columns, strict=True)
    stray = [
        key for key, (value,) in pairs if not isinstance(value, str) and key not in (*ID_NAMES, id_column)
    ]
    if stray:
        raise InputError(
            f"the data have a count for {listing(stray)}, but the categories are {listing(categories)}"
        )
