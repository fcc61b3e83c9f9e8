"""SIMD arithmetic: a Numba number type that holds one value for each of `WIDTH` independent problems.

Each problem has one lane of a vector. Kernels compute with `Lanes` as with floats, and every operation
becomes vector instructions on any processor. Comparisons give a `Mask`, and `where` takes the place of `if`.
Lanes are stored in the rows of an array from `allocate`.

The module also implements log, exp, the normal distribution function and Mills' ratio, because those of the C
library do not vectorise.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from mptkit.arrays import Floats
from mptkit.engine.jit import helper

WIDTH = 32  # a power of two, up to 64

# For annotations: these values exist only inside compiled code.
Lanes: TypeAlias = Any
Mask: TypeAlias = Any

_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_WORDS = ir.VectorType(ir.IntType(64), WIDTH)
_FLAGS = ir.VectorType(ir.IntType(1), WIDTH)

_LOG_2 = math.log(2)
_LOG_2_HEAD, _LOG_2_REST = 0.6931471803691238, 1.9082149292705877e-10  # k·head is exact for a whole k
_SQRT_2, _SQRT_2_PI = math.sqrt(2), math.sqrt(2 * math.pi)
_ALL_LANES = int(np.uint64(2**WIDTH - 1).view(np.int64))  # as `bits` gives them
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ATANH_SERIES = tuple(2 / odd for odd in range(19, 0, -2))  # of 2·atanh(s) / s, in s²
_ROUNDER = 1.5 * 2.0**52  # adding and removing it rounds to a whole number
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))  # Taylor coefficients
_ROUGH_EXP_SERIES = _EXP_SERIES[-8:]
_TAIL_CENTRE = 4.0  # the c of `_tail_series`
_FRACTION_DEPTH = 60  # the terms of the continued fraction in `mills_quotient`


def allocate(rows: int) -> Floats:
    """Return zeroed rows of lanes, aligned to cache lines because an unaligned load costs double."""
    spare = np.zeros(rows * WIDTH + 8)
    skip = -spare.ctypes.data % 64 // 8
    return spare[skip : skip + rows * WIDTH].reshape(rows, WIDTH)


class _Vector(types.Type):  # type: ignore[misc]
    pass


_LANES, _MASK = _Vector("Lanes"), _Vector("Mask")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _DOUBLES if kind == _LANES else _FLAGS)


def _as_lanes(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Emit code that repeats a plain number in every lane. Lanes are returned as they are."""
    if isinstance(kind, _Vector):
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(ir.Constant(_DOUBLES, ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None))


def _with_lanes(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a code emitter so that it gets all its arguments as lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return emit(builder, *(_as_lanes(context, builder, kind, value) for kind, value in pairs))

    return lower


def _overload(function: Any, result: Any, emit: Callable[..., Any], unary: bool = False) -> None:
    """Teach a Python operator or builtin to take lanes, also mixed with plain numbers."""

    def one(a: Any) -> Any:
        return result if isinstance(a, _Vector) else None

    def two(a: Any, b: Any) -> Any:
        return one(a) or one(b)

    type_callable(function)(lambda context: one if unary else two)
    mixed = [(_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)]
    for kinds in [(_Vector,)] if unary else mixed:
        lower_builtin(function, *kinds)(_with_lanes(emit))


def _llvm(name: str) -> Callable[..., Any]:
    """Return an emitter that calls LLVM's vector intrinsic of this name."""

    def emit(builder: Any, *values: Any) -> Any:
        signature = ir.FunctionType(_DOUBLES, [_DOUBLES] * len(values))
        function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f64")
        return builder.call(function, values)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)  # false for NaN


_overload(operator.add, _LANES, ir.IRBuilder.fadd)
_overload(operator.sub, _LANES, ir.IRBuilder.fsub)
_overload(operator.mul, _LANES, ir.IRBuilder.fmul)
_overload(operator.truediv, _LANES, ir.IRBuilder.fdiv)
_COMPARISONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, ">=": operator.ge, ">": operator.gt}
for _symbol, _function in _COMPARISONS.items():
    _overload(_function, _MASK, _comparison(_symbol))
_overload(operator.and_, _MASK, ir.IRBuilder.and_)
_overload(operator.or_, _MASK, ir.IRBuilder.or_)
_overload(operator.neg, _LANES, ir.IRBuilder.fneg, unary=True)
_overload(abs, _LANES, _llvm("fabs"), unary=True)


def _primitive(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Define a Numba intrinsic. The definition gets argument types and returns a signature and emitter."""
    function: Callable[..., Any] = intrinsic(definition)
    return function


def _row_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    row = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _DOUBLES.as_pointer()), [row])


@_primitive
def load(typing: Any, array: Any, row: Any) -> Any:
    """Read the lanes in one row of an array from `allocate`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, values), align=8)

    return _LANES(array, row), emit


@_primitive
def store(typing: Any, array: Any, row: Any, value: Any) -> Any:
    """Put lanes in one row of an array from `allocate`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = _as_lanes(context, builder, signature.args[2], values[2])
        builder.store(lanes, _row_pointer(context, builder, signature, values), align=8)
        return context.get_dummy_value()

    return types.none(array, row, value), emit


@_primitive
def gather(typing: Any, array: Any, indices: Any, row: Any) -> Any:
    """Read for each lane the entry of a vector whose index stands in one row of `indices`, all uint32."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data, places = (
            context.make_array(signature.args[k])(context, builder, values[k]).data for k in (0, 1)
        )
        places = builder.gep(places, [builder.mul(values[2], cgutils.intp_t(WIDTH))])
        lanes = ir.Constant(_DOUBLES, ir.Undefined)
        for lane in map(ir.IntType(32), range(WIDTH)):
            place = builder.zext(builder.load(builder.gep(places, [lane])), cgutils.intp_t)
            lanes = builder.insert_element(lanes, builder.load(builder.gep(data, [place])), lane)
        return lanes

    return _LANES(array, indices, types.intp), emit


@_primitive
def spread(typing: Any, number: Any) -> Any:
    """Repeat one number in every lane."""
    return _LANES(number), _with_lanes(lambda builder, lanes: lanes)


@_primitive
def where(typing: Any, mask: Any, yes: Any, no: Any) -> Any:
    """Choose `yes` in the lanes where the mask is true, and `no` in the others."""
    return _LANES(mask, yes, no), _with_lanes(ir.IRBuilder.select)


@_primitive
def larger(typing: Any, a: Any, b: Any) -> Any:
    """Return the larger of the two in each lane, and `b` if either is NaN."""
    emit = _with_lanes(lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y))
    return _LANES(a, b), emit


@_primitive
def smaller(typing: Any, a: Any, b: Any) -> Any:
    """Return the smaller of the two in each lane, and `b` if either is NaN."""
    emit = _with_lanes(lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y))
    return _LANES(a, b), emit


@_primitive
def muladd(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a·b + c, in one instruction where the processor has one."""
    return _LANES(a, b, c), _with_lanes(_llvm("fmuladd"))


@_primitive
def sqrt(typing: Any, a: Any) -> Any:
    return _LANES(a), _with_lanes(_llvm("sqrt"))


@_primitive
def bits(typing: Any, mask: Any) -> Any:
    """Convert a mask to an integer in which bit i stands for lane i."""

    def emit(builder: Any, flags: Any) -> Any:
        return builder.zext(builder.bitcast(flags, ir.IntType(WIDTH)), ir.IntType(64))

    return types.int64(mask), _with_lanes(emit)


def _words(value: int) -> Any:
    return ir.Constant(_WORDS, [value] * WIDTH)


@_primitive
def _exponent(typing: Any, a: Any) -> Any:
    """Return the e in a = m·2^e with √½ ≤ m < √2, for positive normal numbers."""

    def emit(builder: Any, lanes: Any) -> Any:
        biased = builder.lshr(_times_about_root_2(builder, lanes), _words(52))
        shifted = builder.bitcast(builder.or_(biased, _words((1023 + 52) << 52)), _DOUBLES)  # 2^52 + biased
        return builder.fsub(shifted, ir.Constant(_DOUBLES, [2.0**52 + 1023] * WIDTH))

    return _LANES(a), _with_lanes(emit)


@_primitive
def _mantissa(typing: Any, a: Any) -> Any:
    """Return the m in a = m·2^e with √½ ≤ m < √2, for positive normal numbers."""

    def emit(builder: Any, lanes: Any) -> Any:
        fraction = builder.and_(_times_about_root_2(builder, lanes), _words(2**52 - 1))
        return builder.bitcast(builder.add(fraction, _words(_ROOT_HALF_BITS)), _DOUBLES)

    return _LANES(a), _with_lanes(emit)


def _times_about_root_2(builder: Any, lanes: Any) -> Any:
    """Emit code that adds to the bits of each number what turns those of √½ into those of 1."""
    return builder.add(builder.bitcast(lanes, _WORDS), _words((1023 << 52) - _ROOT_HALF_BITS))


@_primitive
def _power_of_two(typing: Any, e: Any) -> Any:
    """Return 2^e, for a whole e from −1022 to 1023."""

    def emit(builder: Any, lanes: Any) -> Any:
        biased = builder.fadd(lanes, ir.Constant(_DOUBLES, [2.0**52 + 1023] * WIDTH))  # in the lowest bits
        return builder.bitcast(builder.shl(builder.bitcast(biased, _WORDS), _words(52)), _DOUBLES)

    return _LANES(e), _with_lanes(emit)


@_primitive
def scrambled(typing: Any, seed: Any) -> Any:
    """Turn the bits of a random float into a uniform number for each lane, strictly between 0 and 1.

    The lanes get the first outputs of the generator SplitMix64 (Steele, Lea & Flood, 2014).
    """

    def emit(builder: Any, lanes: Any) -> Any:
        steps = [(lane + 1) * 0x9E3779B97F4A7C15 % 2**64 for lane in range(WIDTH)]
        z = builder.add(builder.bitcast(lanes, _WORDS), ir.Constant(_WORDS, steps))
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            z = builder.mul(builder.xor(z, builder.lshr(z, _words(shift))), _words(factor))
        z = builder.xor(z, builder.lshr(z, _words(31)))
        above_one = builder.bitcast(builder.or_(builder.lshr(z, _words(12)), _words(1023 << 52)), _DOUBLES)
        return builder.fsub(above_one, ir.Constant(_DOUBLES, [1 - 2.0**-53] * WIDTH))

    return _LANES(seed), _with_lanes(emit)


@_primitive
def total(typing: Any, a: Any) -> Any:
    """Add up the lanes, always in the same order."""

    def emit(builder: Any, lanes: Any) -> Any:
        size = WIDTH
        while size > 1:
            size //= 2
            halves = (
                ir.Constant(ir.VectorType(ir.IntType(32), size), list(range(first, first + size)))
                for first in (0, size)
            )
            lanes = builder.fadd(*(builder.shuffle_vector(lanes, lanes, half) for half in halves))
        return builder.extract_element(lanes, ir.IntType(32)(0))

    return types.float64(a), _with_lanes(emit)


def _laplace_fraction(x: float, first: int) -> float:
    """Return the continued fraction x + k / (x + (k + 1) / (x + …)) from k = `first` on, for x ≥ 3."""
    fraction = x
    for k in range(100, first - 1, -1):
        fraction = x + k / fraction
    return fraction


def _scaled_tail(x: float) -> float:
    """Return Φ(−x)·exp(x²/2)."""
    if x < 3:
        return 0.5 * math.erfc(x / _SQRT_2) * math.exp(x * x / 2)
    return 1 / (_laplace_fraction(x, 1) * _SQRT_2_PI)


def _mean_excess(x: float) -> float:
    """Return φ(x) / Φ(−x) − x."""
    return 1 / (_scaled_tail(x) * _SQRT_2_PI) - x if x < 3 else 1 / _laplace_fraction(x, 2)


def _tail_series(function: Callable[[float], float], degree: int) -> tuple[float, ...]:
    """Return the coefficients of function(x)·(x + c), for x ≥ 0, as a polynomial in (x − c)/(x + c).

    It interpolates at Chebyshev points. The change of variable is that of Shepherd and Laframboise (1981).
    """
    t = np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))
    values = [function(x) * (x + _TAIL_CENTRE) for x in (_TAIL_CENTRE * (1 + t) / (1 - t)).tolist()]
    return tuple(np.linalg.solve(np.vander(t), values).tolist())


_TAIL_SERIES = _tail_series(_scaled_tail, 22)
_ROUGH_TAIL_SERIES = _tail_series(_scaled_tail, 9)
_EXCESS_SERIES = _tail_series(_mean_excess, 26)


@helper
def polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    """Evaluate a polynomial whose coefficients begin with that of the highest power."""
    result = spread(coefficients[0])
    for i in range(1, len(coefficients)):
        result = muladd(result, x, coefficients[i])
    return result


@helper
def log(x: Lanes) -> Lanes:
    """Return the natural logarithm."""
    if bits((x >= 2.0**-1000) & (x < math.inf)) == _ALL_LANES:
        return _log_of_normal(x, _exponent(x))
    tiny = x < 2.0**-1000
    normal = where(tiny, x * 2.0**100, x)
    result = where(x < math.inf, _log_of_normal(normal, _exponent(normal) - where(tiny, 100.0, 0.0)), x)
    return where(x > 0.0, result, where(x == 0.0, -math.inf, math.nan))


@helper
def _log_of_normal(x: Lanes, e: Lanes) -> Lanes:
    """Return log(m·2^e) = e·log 2 + 2·atanh((m − 1) / (m + 1)), for the mantissa m of a normal number."""
    m = _mantissa(x)
    s = (m - 1.0) / (m + 1.0)
    return muladd(e, _LOG_2, s * polynomial(_ATANH_SERIES, s * s))


@helper
def exp(x: Lanes) -> Lanes:
    """Return the exponential, or 0 below 1e-307, where arithmetic is slow."""
    return where(x < -707.0, 0.0, _exp_by(_EXP_SERIES, smaller(710.0, larger(-707.0, x))))


@helper
def _exp_by(series: tuple[float, ...], x: Lanes) -> Lanes:
    """Use exp(k·log 2 + r) = 2^k·exp(r), and this Taylor series of exp(r)."""
    k = muladd(x, 1 / _LOG_2, _ROUNDER) - _ROUNDER
    power = polynomial(series, muladd(k, -_LOG_2_REST, muladd(k, -_LOG_2_HEAD, x)))
    return (power + power) * _power_of_two(k - 1.0)


@helper
def pnorm(x: Lanes) -> Lanes:
    """Return the standard normal distribution function Φ(x), accurately far into the lower tail."""
    distance = smaller(40.0, abs(x))
    tail = _tail_by(_TAIL_SERIES, distance) * exp(-0.5 * distance * distance)
    return where(x > 0.0, 1.0 - tail, tail)


@helper
def rough_normal(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return Φ(x) and the density φ(x) to about six digits, in less time than `pnorm` takes."""
    distance = smaller(37.0, abs(x))
    bell = _exp_by(_ROUGH_EXP_SERIES, -0.5 * distance * distance)
    tail = _tail_by(_ROUGH_TAIL_SERIES, distance) * bell
    return where(x > 0.0, 1.0 - tail, tail), bell * (1 / _SQRT_2_PI)


@helper
def _tail_by(series: tuple[float, ...], x: Lanes) -> Lanes:
    """Evaluate the function of x ≥ 0 for which `_tail_series` gave this series."""
    inverse = 1.0 / (x + _TAIL_CENTRE)
    return polynomial(series, (x - _TAIL_CENTRE) * inverse) * inverse


@helper
def mills(x: Lanes, slope: bool) -> Lanes:
    """Return the reciprocal of Φ(−x) / φ(max(x, 0)), or with `slope` the derivative of its logarithm.

    Neither overflows or cancels for any x. `engine.graph` says how they relate to Mills' ratio.
    """
    distance = abs(x)
    excess = _tail_by(_EXCESS_SERIES, distance)
    hazard = distance + excess  # φ / Φ(−distance)
    bell = exp(-0.5 * x * x)
    below = hazard / (_SQRT_2_PI * hazard - bell)
    return where(x > 0.0, excess if slope else hazard, below * bell if slope else below)


@helper
def mills_quotient(x: Lanes, order: float) -> Lanes:
    """Return Jₖ(x) / Jₖ₋₁(x), as `engine.graph` defines it, by its continued fraction.

    That is kept as a numerator and a denominator, each scaled by a power of x, so as to divide only twice.
    """
    inverse = 1.0 / x
    square = inverse * inverse
    # The fraction's tail r solves r·(x + k·r) = 1, nearly.
    numerator = spread(1.0)
    denominator = 0.5 + sqrt(muladd(square, order + _FRACTION_DEPTH + 0.5, 0.25))
    for step in range(_FRACTION_DEPTH, 0, -1):
        numerator, denominator = denominator, muladd((order + step) * square, numerator, denominator)
    return inverse * numerator / denominator
