"""The commands for diagrams and the browser app. The docstrings are the help."""

from typing import Annotated

from cyclopts import Parameter

import mptkit as mk
from mptkit.cli.options import AS_WRITTEN, WIDE, Layout, Reading, Repeated, app, pair, split_names
from mptkit.errors import missing_extra


@app.command(sort_key=16)
def draw(
    model: str,
    data: str | None = None,
    /,
    *,
    to: Repeated = (),
    trees: Repeated = (),
    by: Repeated = (),
    symbol: Repeated = (),
    columns: int | None = None,
    overwrite: bool = False,
    reading: Reading = AS_WRITTEN,
    layout: Layout = WIDE,
) -> None:
    """Draw a model's processing trees.

    Args:
        model: A model file, a multiTree project, or a name from the catalogue.
        data: Data to fit, so that the estimates stand on the branches.
        to: The file to write: .svg, .pdf or .png. May be repeated.
        trees: The trees to draw, separated by commas; by default all.
        by: With data, a column whose values form groups, each with its own trees. May be repeated.
        symbol: How to set a name, with _ before a subscript, such as "guess=G_old". May be repeated.
        columns: How many trees stand side by side.
        overwrite: Replace files that exist.
    """
    from mptkit.api.writing import FIGURES, destination

    if not to:
        raise mk.InputError("name the file to write, as in --to model.svg")
    if data is None and (by or layout != WIDE):
        raise mk.InputError("--by and the options for the layout describe data, so they need a file of them")
    for name in to:
        destination(name, FIGURES, "a figure", overwrite)
    restricted = reading.model(model)
    what = restricted if data is None else mk.fit(restricted, layout.read(data, restricted), by=by)
    symbols = dict(pair(text, "--symbol", "guess=G_old", last=False) for text in symbol)
    figure = mk.draw(what, trees=split_names(trees), symbols=symbols, columns=columns)
    for name in to:
        mk.write(figure, name, overwrite=overwrite)


@app.command(name="app", sort_key=22)
def serve(*, port: int = 0, browser: Annotated[bool, Parameter(negative="--no-browser")] = True) -> None:
    """Open mptkit in your browser. It runs on this computer alone, and needs no network.

    Args:
        port: The port on 127.0.0.1; by default any that is free.
        browser: Open the page.
    """
    from importlib.util import find_spec

    if find_spec("shiny") is None:
        raise missing_extra("the browser app", "app")
    from mptkit.app.serving import serve

    serve(port, browser)
