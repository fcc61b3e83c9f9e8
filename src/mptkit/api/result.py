"""What all results have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mptkit.data.counts import Counts
from mptkit.likelihood.analysis import Analysis, Quantities, Test
from mptkit.model.model import Model, Texts, as_texts
from mptkit.present.document import Block, to_html, to_text
from mptkit.version import __version__

if TYPE_CHECKING:
    import pandas as pd


class Displayed(ABC):
    """Prints as text in a terminal, and as HTML in a notebook."""

    @abstractmethod
    def _display(self) -> list[Block]: ...

    def __repr__(self) -> str:
        return to_text(self._display())

    def _repr_html_(self) -> str:
        return to_html(self._display())


@dataclass(frozen=True, repr=False, eq=False)
class Fitted(Displayed):
    _analysis: Analysis
    _test: Test  # of the fit itself
    data: Counts
    version = __version__

    @property
    def model(self) -> Model:
        """The model that was fitted, with a copy for each group if there are groups."""
        return self._analysis.model

    @property
    def seed(self) -> int:
        return self._analysis.settings.options.seed

    @property
    def level(self) -> float:
        return self._analysis.settings.level

    def _extras(self, tests: Texts, derive: Texts) -> tuple[list[Test], list[Quantities]]:
        analysis = self._analysis
        return [analysis.test([text]) for text in as_texts(tests)], list(
            map(analysis.derive, as_texts(derive))
        )

    def _provenance(self) -> dict[str, Any]:
        settings = {
            "objective": self._analysis.settings.objective.name,
            "level": self.level,
            "seed": self.seed,
        }
        return {"restrictions": list(self.model.restrictions), **settings, "version": self.version}


def frame(values: Any, index: Any, **options: Any) -> "pd.DataFrame":
    """pandas is imported only when a table is asked for: it takes longer than most fits."""
    import pandas as pd

    return pd.DataFrame(values, index=index, **options)


def named_index(labels: Any, name: str) -> "pd.Index[Any]":
    import pandas as pd

    return labels if isinstance(labels, pd.Index) and any(labels.names) else pd.Index(labels, name=name)
