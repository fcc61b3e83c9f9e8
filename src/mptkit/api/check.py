"""The result of `check`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mptkit.api.columns import plain, records
from mptkit.api.inputs import ModelLike, as_model
from mptkit.api.result import Displayed, frame
from mptkit.api.settings import make_settings, whole
from mptkit.arrays import Columns
from mptkit.likelihood.checking import Identifiability
from mptkit.likelihood.objectives import LIKELIHOOD
from mptkit.likelihood.plan import Plan
from mptkit.likelihood.relations import POINTS, Mimicry, Retrieval, aligned, mimic, retrieve
from mptkit.model.model import Model
from mptkit.present.check import check_display, relation_display, retrieval_display
from mptkit.present.document import Block

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Check(Displayed):
    """What a model can identify, given data in every tree. A tree that does not sum to 1 is no `Model`."""

    model: Model
    _found: Identifiability

    @property
    def rank(self) -> int:
        """The largest rank of the Jacobian at interior points."""
        return self._found.rank

    @property
    def df(self) -> int:
        return self._found.df

    @property
    def unidentified(self) -> tuple[str, ...]:
        """The parameters that no data can determine."""
        return self._found.unidentified

    @property
    def identified(self) -> bool:
        """Locally, that is. Separate points may still fit alike, which a fit reports as a tie."""
        return not self.unidentified

    def simulate(
        self, points: int = POINTS, *, seed: int | None = None, jobs: int | None = None
    ) -> "Retrieved":
        """Fit the exact probabilities of random points. Unlike the rank, that finds separate ties."""
        size = whole("points", points, 1)
        return Retrieved(
            self.model, size, retrieve(self.model, size, make_settings(seed=seed, jobs=jobs).options)
        )

    def against(
        self, other: ModelLike, points: int = POINTS, *, seed: int | None = None, jobs: int | None = None
    ) -> "Relation":
        """Whether each model can fit the other's exact probabilities at random points."""
        plans = [
            Plan(model, LIKELIHOOD)
            for model in (self.model, aligned(as_model(other), self.model, ("the other", "this model")))
        ]
        size, options = whole("points", points, 2), make_settings(seed=seed, jobs=jobs).options
        return Relation(
            size, mimic(plans[0], plans[1], size, options), mimic(plans[1], plans[0], size, options)
        )

    def to_dict(self) -> dict[str, Any]:
        """What `mptkit check --json` prints."""
        return {
            "sums_to_one": True,
            "identified": self.identified,
            **self._found._asdict(),
            "unidentified": list(self.unidentified),
            "free_parameters": list(self.model.free_parameters),
        }

    def _display(self) -> list[Block]:
        return check_display(self.model, self._found)


@dataclass(frozen=True, repr=False, eq=False)
class Retrieved(Displayed):
    """Simulated identifiability."""

    model: Model
    points: int
    _retrieval: Retrieval

    @property
    def identified(self) -> bool:
        """Whether every parameter came back at every point."""
        return bool((self._retrieval.recovered == 1).all())

    @property
    def table(self) -> "pd.DataFrame":
        """How often each parameter is recovered, tied or undetermined, and its largest error."""
        return frame(self._columns, None).set_index("parameter")

    def to_dict(self) -> dict[str, Any]:
        return {"identified": self.identified, "points": self.points, "parameters": records(self._columns)}

    @property
    def _columns(self) -> Columns:
        free = [self.model.parameters.index(name) for name in self.model.free_parameters]
        return {"parameter": list(self.model.free_parameters)} | {
            k: v[free] for k, v in self._retrieval._asdict().items()
        }

    def _display(self) -> list[Block]:
        return retrieval_display(self.points, self._columns)


@dataclass(frozen=True, repr=False, eq=False)
class Relation(Displayed):
    """How this model's predictions relate to another's."""

    points: int
    by_other: Mimicry  # the share of this model's points that the other `reproduced`, and its `worst_g2`
    by_this: Mimicry

    @property
    def kind(self) -> str:
        """This model is "equivalent" to the other, "nested" in it, "wider" than it, or "neither"."""
        return (("neither", "wider"), ("nested", "equivalent"))[self.by_other.always][self.by_this.always]

    def to_dict(self) -> dict[str, Any]:
        sides = {"by_other": self.by_other, "by_this": self.by_this}
        figures = {
            side: {name: plain(value) for name, value in own._asdict().items()} for side, own in sides.items()
        }
        return {"kind": self.kind, "points": self.points, **figures}

    def _display(self) -> list[Block]:
        return relation_display(self.kind, self.points, self.by_other, self.by_this)
