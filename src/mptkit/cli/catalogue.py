"""The commands for published models and analyses. The docstrings are the help."""

import inspect
from typing import Any

import mptkit as mk
from mptkit.cli.options import (
    WIDE,
    Layout,
    Repeated,
    app,
    restrictions,
    split_names,
)
from mptkit.cli.output import PRINTED, Output
from mptkit.errors import unknown


@app.command(sort_key=1)
def demo(*, output: Output = PRINTED) -> None:
    """Analyse Experiment 1 of Smith and Bayen (2004), on prospective memory."""
    study = mk.studies.prospective
    print(*[study.INTRODUCTION, "\n"] * (not output.json), sep="\n", end="")
    output.show(study.fit(), **study.QUESTIONS)


@app.command(sort_key=20)
def catalog(name: str | None = None, /, *, equations: bool = False, output: Output = PRINTED) -> None:
    """List the published models, or describe one.

    Args:
        name: A model's name, with any options, as in cpdm:sources=3,skip.
        equations: Print that model's equations alone.
    """
    from mptkit.api.catalogue import description, overview

    if equations and name is None:
        raise mk.InputError("--equations needs the name of a model")
    if equations and name is not None:
        print(mk.read_model(name))
    else:
        output.show(overview() if name is None else description(name))


@app.command(sort_key=21)
def study(
    name: str | None = None,
    data: str | None = None,
    /,
    *,
    by: Repeated = (),
    groups: Repeated = (),
    sources: Repeated = (),
    confidence: bool = False,
    where: Repeated = (),
    layout: Layout = WIDE,
    seed: int | None = None,
    output: Output = PRINTED,
) -> None:
    """Run a paper's whole analysis, and give its published values beside. With no name, list the studies.

    Args:
        name: prospective, overdistribution, item-source, lag or categories.
        data: Your own data. Without a file the study uses the paper's counts, or else simulated ones.
        by: A column whose values form groups; for lag, that of the lag and then of the interval.
        groups: For item-source, the groups in order, as in young,older,patients.
        sources: For overdistribution, their names, as in left,right.
        confidence: For item-source without a file, simulate responses with confidence.
        where: For prospective, a restriction in place of those on g and c. May be repeated.
        seed: Without one, a fixed default applies.
    """
    if output.figure:
        raise mk.InputError("a study has several figures; --report writes them all")
    if name is None:
        print(*(f"{own:18}{paper}" for own, paper in mk.studies.NAMES.items()), sep="\n")
        return
    if name.replace("_", "-") not in mk.studies.NAMES:
        raise mk.InputError(unknown("study", name, mk.studies.NAMES))
    run = getattr(mk.studies, name).run
    options: dict[str, Any] = {
        "by": split_names(by),
        "groups": split_names(groups),
        "where": restrictions(where),
    }
    options |= {"sources": split_names(sources), "confidence": confidence}
    takes = inspect.signature(run).parameters
    given = {key: value for key, value in (options | layout.options()).items() if value}
    for key in (key for key in given if key not in takes and (key in options or "layout" not in takes)):
        raise mk.InputError(f"the study {name} has no option --{key.removesuffix('s' * (key == 'labels'))}")
    if data is None and (layout != WIDE or sources):
        raise mk.InputError("the options for the layout and the sources describe a file, so they need one")
    output.show(run(data, seed=seed, **given))
