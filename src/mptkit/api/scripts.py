"""Remembering the calls that made a result, and writing them as a Python script that repeats it."""

import math
import os.path
from collections.abc import Callable, Mapping, Set
from functools import wraps
from os import PathLike
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from mptkit.model.model import Made, Model
from mptkit.version import __version__

P = ParamSpec("P")
T = TypeVar("T")

_MOST_ITEMS = 500  # of a list or dict that is written out
_VARIABLES = {"Counts": "data"}


class _Unwritten(NamedTuple):
    """What a script cannot hold, such as a dataframe."""

    kind: str


def recorded(function: Callable[P, T]) -> Callable[P, T]:
    """The result, or for a constructor the object, keeps the call as `_made`."""
    name = function.__qualname__.removesuffix(".__init__")

    @wraps(function)
    def recording(*arguments: P.args, **options: P.kwargs) -> T:
        result = function(*arguments, **options)
        made, given = (arguments[0], arguments[1:]) if result is None else (result, arguments)
        if not any(made is own for own in given):
            kept = tuple(_kept(own) for own in given if not isinstance(own, type))
            object.__setattr__(
                made, "_made", Made(name, kept, {key: _kept(own) for key, own in options.items()})
            )
        return result

    return recording


def script(result: Any, requests: Mapping[str, Any]) -> str | None:
    """None if the result was not made in this session, as one that was loaded."""
    if getattr(result, "_made", None) is None:
        return None
    writer = _Writer()
    writer.text(result)
    writer = _Writer(writer.paths)
    name = writer.text(result)
    asked = ", ".join(f"{key}={writer.text(_kept(own))}" for key, own in requests.items() if own)
    files = ["# Run it in the folder of the files that it names."] * bool(writer.paths)
    lines = [f"# Written by mptkit {__version__}.", *files, "import mptkit as mk", "", *writer.lines]
    return "\n".join([*lines, f"print({name}.summary({asked}))" if asked else f"print({name})", ""])


def _kept(value: Any) -> Any:
    """A copy that later changes cannot reach, and that keeps no large data alive."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, PathLike):
        return os.fspath(value)
    if isinstance(value, str | int | float | Model | None) or getattr(value, "_made", None) is not None:
        return value
    if isinstance(value, list | tuple | range) and len(value) <= _MOST_ITEMS:
        return [_kept(own) for own in value]
    if isinstance(value, Mapping) and len(value) <= _MOST_ITEMS:
        return {key if isinstance(key, tuple) else _kept(key): _kept(own) for key, own in value.items()}
    return _Unwritten(type(value).__name__)


class _Writer:
    def __init__(self, paths: Set[str] = frozenset()) -> None:
        """Where some of the `paths` have the same name, they keep the folders that tell them apart."""
        whole = set(map(os.path.abspath, paths))
        clash = len(set(map(os.path.basename, whole))) < len(whole)
        one_drive = len({os.path.splitdrive(own)[0] for own in whole}) == 1
        self._root = os.path.commonpath(list(whole)) if clash and one_drive else "" if clash else None
        self.paths: set[str] = set()
        self.lines: list[str] = []
        self._names: dict[int, str] = {}

    def text(self, value: Any) -> str:
        """An expression for the value. Every text is written by repr, so none can become code."""
        if isinstance(value, _Unwritten):
            return self._assigned(value, "given", f"...  # put the {value.kind!r} here that was given")
        if isinstance(value, str):
            return self._string(value)
        if isinstance(value, list | tuple):
            items = ", ".join(map(self.text, value))
            return f"[{items}]" if isinstance(value, list) else f"({items},)"
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self.text(key)}: {self.text(own)}" for key, own in value.items()) + "}"
        if isinstance(value, int | float | None):
            return (
                f"float({str(value)!r})"
                if isinstance(value, float) and not math.isfinite(value)
                else repr(value)
            )
        if id(value) in self._names:
            return self._names[id(value)]
        kind = type(value).__name__
        return self._assigned(value, _VARIABLES.get(kind, kind.lower()), self._making(value))

    def _string(self, text: str) -> str:
        """A file loses its folder, whose name may be private."""
        if "\n" in text:
            return "(\n" + "".join(f"    {line!r}\n" for line in text.splitlines(keepends=True)) + ")"
        if not os.path.exists(text) and not os.path.isabs(text):
            return repr(text)
        self.paths.add(text)
        if self._root is not None:
            return repr(os.path.abspath(text).removeprefix(self._root).lstrip(os.sep))
        return repr(os.path.basename(text.rstrip("/\\")) if os.path.isabs(text) else text)

    def _making(self, value: Any) -> str:
        if value._made is None:
            if value.spec.factors:
                return "...  # put the model here, with its copies"
            return f"mk.Model.parse({self.text(str(value))})"
        name, arguments, options = value._made
        owner, _, method = name.rpartition(".")
        if owner and method not in ("from_fit", "parse"):
            inline = (
                isinstance(arguments[0], Model) and arguments[0]._made and id(arguments[0]) not in self._names
            )
            callee, arguments = (
                f"{(self._making if inline else self.text)(arguments[0])}.{method}",
                arguments[1:],
            )
        else:
            callee = f"mk.{name}"
        given = (f"{key}={self.text(own)}" for key, own in options.items() if own not in (None, [], {}))
        return f"{callee}({', '.join([*map(self.text, arguments), *given])})"

    def _assigned(self, value: Any, stem: str, expression: str) -> str:
        taken = sum(name.rstrip("0123456789") == stem for name in self._names.values())
        name = self._names[id(value)] = f"{stem}{taken + 1}" if taken else stem
        self.lines.append(f"{name} = {expression}")
        return name
