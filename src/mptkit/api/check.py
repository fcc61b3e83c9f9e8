"""The result of `check`."""

from dataclasses import dataclass
from typing import Any

from mptkit.api.result import Displayed
from mptkit.likelihood.structure import Structure
from mptkit.model.model import Model
from mptkit.present.check import check_display
from mptkit.present.document import Block


@dataclass(frozen=True, repr=False, eq=False)
class Check(Displayed):
    """What a model can identify, given data in every tree. A tree that does not sum to 1 is no `Model`."""

    model: Model
    _structure: Structure

    @property
    def rank(self) -> int:
        """The largest rank of the Jacobian at interior points."""
        return self._structure.rank

    @property
    def df(self) -> int:
        return self._structure.df

    @property
    def unidentified(self) -> tuple[str, ...]:
        """The parameters that no data can determine."""
        return self._structure.unidentified

    @property
    def identified(self) -> bool:
        """Locally, that is. Separate points may still fit alike, which a fit reports as a tie."""
        return not self.unidentified

    def to_dict(self) -> dict[str, Any]:
        """What `mptkit check --json` prints."""
        return {
            "sums_to_one": True,
            "identified": self.identified,
            **self._structure._asdict(),
            "unidentified": list(self.unidentified),
            "free_parameters": list(self.model.free_parameters),
        }

    def _display(self) -> list[Block]:
        return check_display(self.model, self._structure)
