"""Machine code for the arithmetic of tapes that run very often, such as those of the MCMC sampler.

The interpreter reads and writes memory for each instruction. `specialise` replaces each long stretch of plain
arithmetic by one instruction, `CALL`, whose machine code keeps the values in the processor's registers. That
takes some milliseconds, runs several times as fast, and gives the same bits.
"""

from collections.abc import Iterable
from functools import cache
from itertools import count, groupby
from typing import Any

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numpy.typing import NDArray

from mptkit.engine import graph as op
from mptkit.engine.passes import UnoptimisedCode
from mptkit.engine.simd import WIDTH

CALL = 64  # the opcode of a call, whose first two operands are the halves of an address

_SHORTEST, _LONGEST = 5, 400  # instructions in a call; compiling more at once takes disproportionately long
_STEP = 8  # lanes at a time, so that many values fit in the processor's registers
_NUMBERS = count()  # All functions of a process need different names.

_Line = list[int]  # an instruction: the operation, its result's register, and those of three operands

# The rest is LLVM's assembly language. Its operations must round exactly as those in `tape.run` do.
_VECTOR = f"<{_STEP} x double>"
_MULADD = f"{_VECTOR} @llvm.fmuladd.v{_STEP}f64"
_ARITHMETIC = {
    op.ADD: "{result} = fadd {V} {a}, {b}",
    op.SUB: "{result} = fsub {V} {a}, {b}",
    op.MUL: "{result} = fmul {V} {a}, {b}",
    op.DIV: "{result} = fdiv {V} {a}, {b}",
    op.MULADD: "{result} = call " + _MULADD + "({V} {a}, {V} {b}, {V} {c})",
    op.GUARD: """
        {result}.unused = fcmp oeq {V} {a}, zeroinitializer
        {result}.positive = fcmp ogt {V} {b}, zeroinitializer
        {result}.used = select <{N} x i1> {result}.positive, {V} {b}, {V} splat (double 0x7FF8000000000000)
        {result} = select <{N} x i1> {result}.unused, {V} splat (double 1.0), {V} {result}.used
    """,
}
_FUNCTION = """
define void @{name}(ptr %registers) nounwind {{
entry:
    br label %loop
loop:
    %lane = phi i64 [0, %entry], [%next, %loop]
    %lanes = getelementptr double, ptr %registers, i64 %lane
    {body}
    %next = add i64 %lane, {N}
    %done = icmp eq i64 %next, {WIDTH}
    br i1 %done, label %exit, label %loop
exit:
    ret void
}}
"""


def specialise(code: NDArray[np.uint32], outputs: Iterable[int]) -> NDArray[np.uint32]:
    """Return faster instructions that fill only the registers `outputs`, and work only in this process."""
    return _specialise(code.tobytes(), frozenset(map(int, outputs)))


@cache  # Machine code is never freed, so equal tapes must share theirs.
def _specialise(code: bytes, outputs: frozenset[int]) -> NDArray[np.uint32]:
    stretches = _stretches(_needed(np.frombuffer(code, np.uint32).reshape(-1, 5).tolist(), set(outputs)))
    live, names, functions = set(outputs), {}, []
    for number, stretch in reversed(list(enumerate(stretches))):
        if len(stretch) >= _SHORTEST and stretch[0][0] in _ARITHMETIC:
            names[number] = f"mptkit_tape_{next(_NUMBERS)}"
            functions.append(_define(names[number], stretch, live))
        _needed(stretch, live)
    addresses = _compile(functions, names) if names else {}
    lines: list[_Line] = []
    for number, stretch in enumerate(stretches):
        lines += [[CALL, 0, *divmod(addresses[number], 2**32), 0]] if number in names else stretch
    return np.array(lines, np.uint32).reshape(-1, 5)


def _needed(lines: list[_Line], live: set[int]) -> list[_Line]:
    """Return the instructions that the `live` registers depend on, and put their inputs in that set."""
    kept = []
    for line in reversed(lines):
        if line[1] in live:
            live.remove(line[1])
            live.update(line[2:])
            kept.append(line)
    return kept[::-1]


def _stretches(lines: list[_Line]) -> list[list[_Line]]:
    """Split instructions into stretches, each of which is all arithmetic or has none."""
    groups = [list(group) for _, group in groupby(lines, lambda line: line[0] in _ARITHMETIC)]
    return [group[first : first + _LONGEST] for group in groups for first in range(0, len(group), _LONGEST)]


def _define(name: str, lines: list[_Line], live: set[int]) -> str:
    """Write a function that runs the instructions, and stores those of their results that are `live`."""
    used = sorted({register for line in lines for register in line[1:]})
    body = [f"%place{r} = getelementptr double, ptr %lanes, i64 {r * WIDTH}" for r in used]
    values: dict[int, str] = {}  # the name of what each register holds by now
    for number, (operation, result, *operands) in enumerate(lines):
        for r in sorted(set(operands) - values.keys()):
            values[r] = f"%input{r}"
            body.append(f"{values[r]} = load {_VECTOR}, ptr %place{r}, align 8")
        a, b, c = (values[r] for r in operands)
        values[result] = f"%value{number}"
        body.append(_ARITHMETIC[operation].format(result=values[result], a=a, b=b, c=c, V=_VECTOR, N=_STEP))
    for r in sorted(live.intersection(line[1] for line in lines)):
        body.append(f"store {_VECTOR} {values[r]}, ptr %place{r}, align 8")
    return _FUNCTION.format(name=name, body="\n".join(body), N=_STEP, WIDTH=WIDTH)


def _compile(functions: list[str], names: dict[int, str]) -> dict[int, int]:
    """Make machine code for the processor that Numba compiles for, and return each function's address."""
    with global_compiler_lock:
        module = llvm.parse_assembly("".join(functions) + f"declare {_MULADD}({', '.join([_VECTOR] * 3)})")
        module.triple = llvm.get_process_triple()
        library = UnoptimisedCode(cpu_target.target_context.codegen(), "tape")
        library.add_llvm_module(module)
        return {number: library.get_pointer_to_function(name) for number, name in names.items()}


@intrinsic  # type: ignore[untyped-decorator]
def call(typing: Any, high: Any, low: Any, registers: Any) -> Any:
    """Run the machine code of a `CALL` instruction, given its operands."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        high, low = (builder.zext(half, cgutils.intp_t) for half in values[:2])
        address = builder.or_(builder.shl(high, cgutils.intp_t(32)), low)
        data = context.make_array(signature.args[2])(context, builder, values[2]).data
        function = builder.inttoptr(address, ir.FunctionType(ir.VoidType(), [data.type]).as_pointer())
        builder.call(function, [data])
        return context.get_dummy_value()

    return types.none(high, low, registers), emit
