"""Arithmetic expressions over named parameters.

An expression is a number, a parameter's name, or an operation on other expressions. The functions here
build, evaluate, bound, linearise and print expressions. `model.parser` reads them from text.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from operator import add, mul, sub
from typing import Any, NamedTuple, TypeAlias

import numpy as np


class Operation(NamedTuple):
    """An operator or a function, applied to its operands.

    `+` and `*` take any number of operands; `-`, `/` and `^` take two; a function takes one.
    """

    operator: str
    operands: tuple["Expression", ...]


Expression: TypeAlias = float | str | Operation  # a number, a parameter's name, or an operation
Interval: TypeAlias = tuple[float, float]

FUNCTIONS = ("pnorm", "exp", "log", "sqrt")
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "^": 3}

_NUMPY: dict[str, Callable[..., Any]] = {
    "+": lambda *terms: reduce(add, terms),
    "*": lambda *factors: reduce(mul, factors),
    "-": sub,
    "/": np.divide,
    "^": np.power,
    "pnorm": np.vectorize(lambda x: 0.5 * math.erfc(-x / math.sqrt(2)), otypes=[float]),
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
}


def call(operator: str, *operands: Expression) -> Expression:
    """Build an operation, or compute its value at once if all operands are numbers."""
    if len(operands) == 1 and operator in "+*":
        return operands[0]
    for operand in operands:
        if not isinstance(operand, float):
            return Operation(operator, operands)
    with np.errstate(all="ignore"):
        return float(_NUMPY[operator](*operands))


def names(expression: Expression) -> Iterator[str]:
    """Yield every occurrence of a parameter's name, from left to right."""
    pending = [expression]
    while pending:
        part = pending.pop()
        if isinstance(part, str):
            yield part
        elif isinstance(part, Operation):
            pending += part.operands[::-1]


def steep_arguments(expression: Expression) -> list[Expression]:
    """Return the subexpressions whose size can make the expression flat or overflow.

    These are the arguments of pnorm and exp, and the logarithm of a high or variable power. Starting values
    are chosen to keep them small. A polynomial of low degree has none.
    """
    if not isinstance(expression, Operation):
        return []
    operator, operands = expression
    found = [z for operand in operands if isinstance(operand, Operation) for z in steep_arguments(operand)]
    if operator in ("pnorm", "exp"):
        found.append(operands[0])
    elif operator == "^" and not (isinstance(operands[1], float) and abs(operands[1]) <= 8):
        found.append(call("*", operands[1], call("log", operands[0])))
    return found


def substitute(expression: Expression, replacements: Mapping[str, Expression]) -> Expression:
    """Replace parameters by expressions, and compute whatever thereby becomes constant."""
    if isinstance(expression, Operation):
        return call(expression.operator, *[substitute(x, replacements) for x in expression.operands])
    return replacements.get(expression, expression) if isinstance(expression, str) else expression


def evaluate(expression: Expression, values: Mapping[str, Any]) -> Any:
    """Compute an expression from numbers or NumPy arrays. The result is NaN where it is undefined."""

    def value(part: Expression) -> Any:
        if isinstance(part, Operation):
            return _NUMPY[part.operator](*[value(operand) for operand in part.operands])
        return values[part] if isinstance(part, str) else part

    with np.errstate(all="ignore"):
        return value(expression)


def enclose(expression: Expression, ranges: Mapping[str, Interval]) -> Interval:
    """Bound an expression by interval arithmetic, given the range of each parameter.

    The interval holds every value that the expression can take, but may be wider than necessary.
    """
    if isinstance(expression, str):
        return ranges[expression]
    if not isinstance(expression, Operation):
        return expression, expression
    operator = expression.operator
    parts = [enclose(operand, ranges) for operand in expression.operands]
    (low, high), (last_low, last_high) = parts[0], parts[-1]
    if operator == "*":
        return reduce(_interval_product, parts)
    if operator == "-":
        return low - last_high, high - last_low
    if operator == "+":
        return sum(part[0] for part in parts), sum(part[1] for part in parts)
    if operator == "/" and last_low >= 0 and last_high > 0:
        return _interval_product(parts[0], (1 / last_high, 1 / last_low if last_low else math.inf))
    if operator == "^" and low >= 0:
        return _increasing_image("exp", _interval_product(_increasing_image("log", parts[0]), parts[1]))
    if operator == "^" and last_low == last_high and last_low % 2 == 0:
        return 0.0, math.inf
    if operator in FUNCTIONS:
        return _increasing_image(
            operator, parts[0] if operator in ("pnorm", "exp") else (max(low, 0), max(high, 0))
        )
    return -math.inf, math.inf


def _interval_product(a: Interval, b: Interval) -> Interval:
    """Multiply two intervals, taking 0 times infinity as 0."""
    if a[0] >= 0 and b[0] >= 0:
        return a[0] * b[0], a[1] * b[1] if a[1] and b[1] else 0.0
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return min(corners), max(corners)


def _increasing_image(function: str, interval: Interval) -> Interval:
    """Apply an increasing function to both ends of an interval."""
    with np.errstate(all="ignore"):
        return float(_NUMPY[function](interval[0])), float(_NUMPY[function](interval[1]))


def linear_form(expression: Expression) -> dict[str, float] | None:
    """Return each name's coefficient, with the constant under "", or None if it is not linear."""
    if not isinstance(expression, Operation):
        return {expression: 1.0} if isinstance(expression, str) else {"": expression}
    operator, operands = expression
    varying = [operand for operand in operands if not isinstance(operand, float)]
    if operator in "+-":
        weighted = [(-1.0 if operator == "-" and i else 1.0, term) for i, term in enumerate(operands)]
    elif operator == "*" and len(varying) == 1:
        weighted = [(math.prod(x for x in operands if isinstance(x, float)), varying[0])]
    elif operator == "/" and isinstance(operands[1], float) and operands[1]:
        weighted = [(1 / operands[1], operands[0])]
    else:
        return None
    total: dict[str, float] = {}
    for weight, term in weighted:
        form = linear_form(term)
        if form is None:
            return None
        for name, coefficient in form.items():
            total[name] = total.get(name, 0.0) + weight * coefficient
    return {name: coefficient for name, coefficient in total.items() if coefficient}


def from_linear_form(form: Mapping[str, float]) -> Expression:
    """Build the expression that has these coefficients. This is the inverse of `linear_form`."""
    terms = [call("*", coefficient, name or 1.0) for name, coefficient in form.items()]
    return call("+", *terms) if terms else 0.0


def to_text(expression: Expression, within: int = 0, *, exactly: bool = False) -> str:
    """Write an expression as text without spaces, which parses back to the same value.

    Args:
        expression: What to write.
        within: The precedence of the surrounding operator, which decides whether brackets are needed.
        exactly: Keep the brackets in `(a*b)*c` too, so that the text parses back to the same expression.
    """
    if isinstance(expression, str):
        return expression
    if not isinstance(expression, Operation):
        number = repr(expression).removesuffix(".0")
        return f"({number})" if expression < 0 and within else number
    operator, (first, *rest) = expression
    if operator in FUNCTIONS:
        return f"{operator}({to_text(first, exactly=exactly)})"
    precedence = _PRECEDENCE[operator]
    regrouped = exactly and isinstance(first, Operation) and first.operator + operator not in ("+-", "*/")
    parts = [
        to_text(first, precedence + (operator == "^" or regrouped), exactly=exactly),
        *(to_text(part, precedence + 1, exactly=exactly) for part in rest),
    ]
    return f"({operator.join(parts)})" if precedence < within else operator.join(parts)
