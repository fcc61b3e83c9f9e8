"""The commands and their options. The docstrings are the help."""

import json as json_module
from collections.abc import Sequence
from typing import Annotated, Any

from cyclopts import App, Parameter

import mptkit as mk

app = App(
    name="mptkit",
    help="Fit and test multinomial processing tree models.",
    version=mk.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)

# An option that may be repeated. Its text is never read as JSON, and may begin with a minus sign.
Repeated = Annotated[Sequence[str], Parameter(json_list=False, allow_leading_hyphen=True, show_default=False)]


@app.command(sort_key=1)
def demo() -> None:
    """Analyse Experiment 1 of Smith and Bayen (2004), on prospective memory."""
    from mptkit.studies import smith_bayen

    print(smith_bayen.run())


@app.command(sort_key=2)
def check(model: str, /, *, where: Repeated = (), json: bool = False) -> None:
    """Check that a model's trees sum to 1, and give its rank, its df and any unidentified parameters.

    Args:
        model: A model file, or a name from the catalogue.
        where: A restriction, such as "a = b", "g = 0.5", "a < b" or "real mu". May be repeated.
        json: Print JSON.
    """
    result = mk.check(_model(model, where, None))
    print(_to_json(result.to_dict()) if json else result)


@app.command(sort_key=3)
def fit(
    model: str,
    data: str,
    /,
    *,
    where: Repeated = (),
    by: Repeated = (),
    shared: Repeated = (),
    each: bool = False,
    test: Repeated = (),
    derive: Repeated = (),
    id: str | None = None,
    categories: str | None = None,
    objective: str = "likelihood",
    level: float = 0.95,
    draws: int | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    json: bool = False,
) -> None:
    """Fit a model to counts: pooled over rows, by groups, or to each row.

    Args:
        model: A model file, or a name from the catalogue.
        data: A CSV file with a column for each category.
        where: A restriction, such as "a = b", "g = 0.5", "a < b" or "real mu". May be repeated.
        by: A column whose values form groups, each with its own parameters. May be repeated.
        shared: A parameter that the groups have in common. May be repeated.
        each: Fit each row apart.
        test: A restriction to test, such as "P[young] = P[old]"; join several with ";". May be repeated.
        derive: A quantity to estimate, such as "P[young] - P[old]". May be repeated.
        id: The column that identifies a row.
        categories: Names for the lines of a model in the easy format, separated by commas.
        objective: likelihood, least-squares, pearson, cressie-read, or Cressie and Read's lambda.
        level: The coverage of intervals.
        draws: Draws for each simulated p-value. By default they stop when p is clear.
        seed: For starting points and simulations. Without one, a fixed default applies.
        jobs: The number of threads. By default one for each core.
        json: Print JSON.
    """
    if each and (by or shared):
        raise mk.InputError("--each fits every row apart, so it cannot go with --by or --shared")
    shared = [name.strip() for text in shared for name in ([text] if "[" in text else text.split(","))]
    restricted = _model(model, where, categories)
    counts = mk.read_data(data, restricted, id=id)
    options: dict[str, Any] = {
        "objective": objective,
        "level": level,
        "draws": draws,
        "seed": seed,
        "jobs": jobs,
    }
    result = (
        mk.fit_each(restricted, counts, **options)
        if each
        else mk.fit(restricted, counts, by=by, shared=shared, **options)
    )
    print(
        _to_json(result.to_dict(tests=test, derive=derive))
        if json
        else result.summary(tests=test, derive=derive)
    )


def _model(source: str, where: Sequence[str], categories: str | None) -> "mk.Model":
    names = None if categories is None else [name.strip() for name in categories.split(",")]
    return mk.read_model(source, categories=names).restrict(where)


def _to_json(result: dict[str, Any]) -> str:
    return json_module.dumps(result, indent=2, allow_nan=False)
