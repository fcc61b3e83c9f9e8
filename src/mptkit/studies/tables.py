"""Tables that several studies make."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

import mptkit as mk


def verdicts(fit: mk.Fit, hypotheses: Iterable[str] | Mapping[str, str]) -> pd.DataFrame:
    """A test of each hypothesis, which a mapping may give a shorter name."""
    named = hypotheses if isinstance(hypotheses, Mapping) else {text: text for text in hypotheses}
    rows = [fit.test(text).to_dict() for text in named.values()]
    return pd.DataFrame(rows, pd.Index(list(named), name="hypothesis"), ["delta_g2", "df", "p", "p_method"])


def beside(table: pd.DataFrame, column: str, published: Mapping[Any, float]) -> pd.DataFrame:
    """With the paper's values, by the table's index, after one of its columns."""
    result = table.copy()
    values = [published.get(key, float("nan")) for key in table.index]
    result.insert(list(table.columns).index(column) + 1, f"published_{column}", values)
    return result
