"""The result of `fia` and of `nml`."""

from dataclasses import dataclass
from typing import Any

from mptkit.api.columns import records
from mptkit.api.result import Displayed, Rows
from mptkit.arrays import Columns
from mptkit.errors import InputError
from mptkit.likelihood.description import FIA, Length, minimum_n
from mptkit.present.document import Block
from mptkit.present.selection import length_display, length_warnings


@dataclass(frozen=True, repr=False, eq=False)
class Complexity(Displayed):
    """On half the scale of AIC; lower is better. For `fit_each`, each member is a series by id."""

    _length: Length
    _rows: Rows

    @property
    def penalty(self) -> Any:
        return self._member("penalty")

    @property
    def se(self) -> Any:
        """The Monte Carlo error of the penalty. It is 0 where that is exact."""
        return self._member("se")

    @property
    def value(self) -> Any:
        """−ℓ + penalty, as in multiTree."""
        return self._member("value")

    @property
    def value_g2(self) -> Any:
        """G²/2 + penalty, which MPTinR calls FIA."""
        return self._member("value_g2")

    @property
    def draws(self) -> Any:
        return self._member("draws")

    @property
    def converged(self) -> Any:
        """Whether the precision was met, with weights that can be trusted."""
        return self._member("converged")

    @property
    def minimum_n(self) -> Any:
        """Below it, FIA misorders this and a saturated or a point model. `compare` has it for any set."""
        if self._length.name != FIA:
            raise InputError("NML holds for any N, so it has no minimum")
        return self._member("minimum_n")

    @property
    def warnings(self) -> list[str]:
        return length_warnings(self._length, alone=True)

    def to_dict(self) -> dict[str, Any]:
        rows = self._records()
        return rows[0] if self._rows.data is None else {"rows": rows}

    def _records(self) -> list[dict[str, Any]]:
        return records(self._columns())

    def _columns(self) -> Columns:
        length, own = self._length, self._length.penalties
        values = {"value": length.value, "value_g2": length.analysis.g2 / 2 + own.penalty}
        least = {"minimum_n": minimum_n([length])} if length.name == FIA else {}
        return {
            "penalty": own.penalty,
            "se": own.se,
            **values,
            "draws": own.draws,
            "converged": own.reliable,
            **least,
        }

    def _member(self, name: str) -> Any:
        return self._rows.each(name, self._columns()[name])

    def _display(self) -> list[Block]:
        return length_display(self._length)
