"""Just-in-time compilation with Numba: the decorators for compiled functions, and their disk cache."""

import gc
import hashlib
import logging
import pickle
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import caching, event, serialize

from mptkit.engine.passes import HelperLowering, LargeKernelLowering, OutlinedLowering, compiler_with

F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, so they need no reference counts, which threads would contend for.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
# Every file that holds compiled code, or a constant that compiled code reads.
_SOURCES = ("engine/*.py", "bayes/kernels/*.py", "hierarchy/kernels.py", "hierarchy/links.py")


def kernel(function: F) -> F:
    """Compile a function that Python calls, and keep the result on disk if a folder is writable."""
    return _cached(function, numba.njit(**_OPTIONS)(function))


def large_kernel(function: F) -> F:
    """Compile a kernel with less optimisation. That suits one whose long loops are all over lanes."""
    compiler = compiler_with(LargeKernelLowering)
    return _cached(function, numba.njit(pipeline_class=compiler, **_OPTIONS)(function))


def _cached(function: F, dispatcher: Any) -> F:
    if folder := _cache_folder():
        users_folder = numba.config.CACHE_DIR
        numba.config.CACHE_DIR = folder  # read only while the cache is set up
        try:
            # Numba has no public way to replace the cache that cache=True would install.
            with suppress(RuntimeError):  # Numba could not make its subfolder
                dispatcher._cache = _KernelCache(function)  # noqa: SLF001
        finally:
            numba.config.CACHE_DIR = users_folder
    return cast(F, dispatcher)


def helper(function: F) -> F:
    """Compile a function that only kernels call. It is optimised and cached as part of them."""
    return _for_kernels(function, HelperLowering)


def inlined(function: F) -> F:
    """Compile a helper into each of its callers, where a call would cost more than its work."""
    return cast(F, numba.njit(inline="always", **_OPTIONS)(function))


def outlined(function: F) -> F:
    """Compile a helper that is never inlined, as its constants would slow down every call of its caller."""
    return _for_kernels(function, OutlinedLowering)


def _for_kernels(function: F, lowering: type) -> F:
    compiler = compiler_with(lowering)
    return cast(F, numba.njit(no_cpython_wrapper=True, pipeline_class=compiler, **_OPTIONS)(function))


@cache
def _cache_folder() -> str:
    """Return a writable folder named after a hash of the kernels' sources, or "" if there is none.

    Numba's check for stale code misses a change to a function or constant that a kernel imports.
    """
    package = Path(__file__).parents[1]
    sources = b"".join(path.read_bytes() for pattern in _SOURCES for path in sorted(package.glob(pattern)))
    name = hashlib.sha256(sources).hexdigest()[:16]
    folder = Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("mptkit", appauthor=False), name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return ""
    return str(folder)


class _ChecksummedCode(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Stores compiled code with a checksum, because Numba would run damaged machine code unawares."""

    # Numba's other locators would fall back on folders that are not named after the sources.
    _locator_classes = (caching.UserProvidedCacheLocator,)

    def reduce(self, compiled: Any) -> tuple[int, bytes]:
        content = serialize.dumps(super().reduce(compiled))
        return zlib.crc32(content), content

    def rebuild(self, target_context: Any, payload: tuple[int, bytes]) -> Any:
        checksum, content = payload
        if zlib.crc32(content) != checksum:
            raise pickle.UnpicklingError("the cached code does not match its checksum")
        return super().rebuild(target_context, pickle.loads(content))


class _KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's disk cache, except that a file that cannot be read or written only costs a compilation."""

    _impl_class = _ChecksummedCode

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the compiled kernel, or None to have Numba compile it."""
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # unpickling damaged bytes can raise an exception of any class
            self._forget()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception:  # there is no room, or the index is damaged and could not be replaced
            self._forget()  # Numba writes the index first, so it may now name a file of other code
            _say_not_saved()

    def _forget(self) -> None:
        """Replace the kernel's index by an empty one, if that is possible."""
        with suppress(OSError):
            self.flush()


@cache
def _say_not_saved() -> None:
    logging.getLogger("mptkit").warning(
        "The compiled engine could not be saved in %s, so it will be compiled again next time. "
        "Free some disk space, or set NUMBA_CACHE_DIR to another folder.",
        _cache_folder(),
    )


@cache
def _say_compiling() -> None:
    again = "this happens once" if _cache_folder() else "set NUMBA_CACHE_DIR to a writable folder to keep it"
    logging.getLogger("mptkit").warning(
        "Compiling the engine for this machine (up to half a minute; %s).", again
    )


class _Compilation(event.Listener):  # type: ignore[misc]
    """Explains the wait, and shortens it by having the garbage collector search each new object only once.

    Numba sends this event only when its cache has missed, and holds its compiler's lock meanwhile.
    """

    _paused_for: Any = None  # the outermost compilation

    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith("mptkit."):
            _say_compiling()
            if gc.isenabled():
                self._paused_for = compilation.data
                gc.disable()

    def on_end(self, compilation: Any) -> None:
        if self._paused_for is not None:
            gc.collect(0)
        if compilation.data is self._paused_for:
            self._paused_for = None
            gc.enable()


event.register("numba:compile", _Compilation())
