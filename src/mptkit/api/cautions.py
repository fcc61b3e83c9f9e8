"""What a user must know before trusting a Bayesian fit, whatever its draws."""

from typing import NamedTuple

import numpy as np

from mptkit.api.settings import make_settings
from mptkit.bayes.design import Design
from mptkit.bayes.identification import identify
from mptkit.data.people import restarting_column, restarting_ids
from mptkit.likelihood.admissibility import require_finite
from mptkit.likelihood.analysis import Analysis
from mptkit.present import doubts
from mptkit.present.statements import confined_parameters, shares_for_counts


class Cautions(NamedTuple):
    unidentified: tuple[str, ...]
    tied: tuple[str, ...]  # other values of them fit just as well
    texts: tuple[str, ...]


def examine(design: Design) -> Cautions:
    """Much comes from a maximum-likelihood fit to the pooled counts, which also refuses impossible ones."""
    frame, source = design.frame, design.frame.data.others.source
    analysis = Analysis(frame.model, frame.pooled.counts, make_settings(jobs=1))
    require_finite(analysis.solution, lambda _: f"{source}: " if source else "")
    estimates, names = analysis.parameters.estimates, np.array(frame.model.parameters)
    identification = identify(design, names[estimates.unidentified[0]].tolist())
    tied = tuple(names[np.isfinite(estimates.alternative[0])].tolist())
    texts = (
        *doubts.left_to_the_prior(design, identification),
        *restarting_ids(frame.data.id_name, _undeclared_blocks(design)),
        *doubts.copies_between_people(design),
        *shares_for_counts(frame.units.counts, frame.totals),
        *confined_parameters(analysis),
        *doubts.tied(tied),
    )
    return Cautions(identification.unidentified, tied, texts)


def _undeclared_blocks(design: Design) -> str | None:
    """A column in which ids may restart, unless a formula says otherwise by giving it a slope by person."""
    units = design.frame.units
    column = restarting_column(design.frame.data, units.person[units.cell_of]) if design.factors else None
    return None if column in units.declared_within else column
