"""The array types used throughout, and working on large arrays some rows at a time."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Columns: TypeAlias = dict[str, Any]  # of a table: lists or arrays of one length, by name

BATCH = 2**21  # numbers at a time, so that memory stays bounded


def batches(rows: int, each: int) -> Iterator[slice]:
    """Slices that cover so many rows of `each` numbers."""
    step = max(1, BATCH // max(each, 1))
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))
