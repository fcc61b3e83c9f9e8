"""The changes to Numba's compiler that shorten the wait for the first fit. `engine.jit` applies them.

A helper becomes machine code only as a part of the kernels that call it, a large kernel is optimised lightly,
and `by_reference` lets a kernel pass a large tuple of arrays to its helpers as one pointer.
"""

# ruff: noqa: SLF001  Numba's libraries of code have no public interface for this.

import zlib
from functools import cache
from typing import Any

from numba import types
from numba.core import cgutils, codegen, compiler, lowering, typed_passes, untyped_passes
from numba.core.compiler_machinery import register_pass
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

# Passes for closures, `with`, `literal_unroll` and array expressions, none of which compiled code here uses.
_NEEDLESS = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.LiteralUnroll,
    typed_passes.NopythonRewrites,
)


class UnoptimisedCode(codegen.JITCodeLibrary):  # type: ignore[misc]
    """LLVM code that skips the optimiser."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass


class _HelperCode(UnoptimisedCode):
    """A helper's LLVM code, which is only ever linked into its callers.

    Numba would optimise it and make machine code of it, and then do both again in each caller up the chain.
    """

    _shared_module: Any

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """Return the code of this helper and of all that it calls. Only a kernel asks for it."""
        if self._shared_module is None:
            libraries = [self]
            for library in libraries:
                if isinstance(library, _HelperCode):
                    libraries += [x for x in dict.fromkeys(library._linking_libraries) if x not in libraries]
            self._shared_module = self._final_module.clone()
            for library in libraries[1:]:
                is_helper = isinstance(library, _HelperCode)
                module = library._final_module if is_helper else library._get_module_for_linking()
                self._shared_module.link_in(module, preserve=True)
            for function in self._shared_module.functions:
                if not function.is_declaration and function.linkage.name == "external":
                    function.linkage = "linkonce_odr"  # Another helper of the kernel may bring it too.
        return self._shared_module


@register_pass(mutates_CFG=True, analysis_only=False)
class HelperLowering(typed_passes.NativeLowering):  # type: ignore[misc]
    """Lowers a function to LLVM code, and stops there."""

    _name = "mptkit_helper_lowering"

    def run_pass(self, state: Any) -> bool:
        state.library = _HelperCode(state.targetctx.codegen(), state.func_id.func_qualname)
        state.flags.no_compile = True
        super().run_pass(state)
        # Callers look a function up by its entry point, which must be a built-in that no other function has.
        state.cr = state.cr._replace(cfunc=object().__sizeof__)
        state.targetctx.insert_user_function(state.cr.cfunc, state.cr.fndesc, [state.library])
        return True


class _NeverInlined(lowering.Lower):  # type: ignore[misc]
    def pre_lower(self) -> None:
        super().pre_lower()
        self.function.attributes.add("noinline")


@register_pass(mutates_CFG=True, analysis_only=False)
class OutlinedLowering(HelperLowering):
    """Lowers a helper that is never inlined."""

    _name = "mptkit_outlined_lowering"
    lowering_class = _NeverInlined


class _LargeKernelCode(UnoptimisedCode):
    def _optimize_final_module(self) -> None:
        builder = self._codegen._pass_builder(opt=1, loop_vectorize=False)
        builder.getModulePassManager().run(self._final_module, builder)


@register_pass(mutates_CFG=True, analysis_only=False)
class LargeKernelLowering(typed_passes.NativeLowering):  # type: ignore[misc]
    """Lowers a kernel to machine code, with one round of the optimiser at its lowest level."""

    _name = "mptkit_large_kernel_lowering"

    def run_pass(self, state: Any) -> bool:
        state.library = _LargeKernelCode(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return bool(super().run_pass(state))


@cache
def compiler_with(own_lowering: type) -> type:
    """Return a compiler with Numba's usual passes, less the needless ones, and with this lowering."""

    class Compiler(compiler.CompilerBase):  # type: ignore[misc]
        def define_pipelines(self) -> list[Any]:
            pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
            pipeline.passes = [
                (own_lowering if step is typed_passes.NativeLowering else step, description)
                for step, description in pipeline.passes
                if step not in _NEEDLESS
            ]
            pipeline.finalize()
            return [pipeline]

    return Compiler


class _Reference(types.Type):  # type: ignore[misc]
    """The type of a pointer to a named tuple, whose fields are read as those of the tuple are."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"&{target}")

    @property
    def mangling_args(self) -> tuple[str, tuple[int]]:
        return self.target.instance_class.__name__, (zlib.crc32(self.name.encode()),)


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Reference

    def generic_resolve(self, kind: Any, name: str) -> Any:
        field = kind.target[kind.target.fields.index(name)]
        return _Reference(field) if isinstance(field, types.BaseNamedTuple) else field


@lower_getattr_generic(_Reference)  # type: ignore[untyped-decorator]
def _read_field(context: Any, builder: Any, kind: Any, pointer: Any, name: str) -> Any:
    index = kind.target.fields.index(name)
    field = cgutils.gep_inbounds(builder, pointer, 0, index)
    return field if isinstance(kind.target[index], types.BaseNamedTuple) else builder.load(field)


@intrinsic  # type: ignore[untyped-decorator]
def by_reference(typing: Any, fields: Any) -> Any:
    """Return a pointer to a named tuple, which is valid until the calling function returns.

    Numba passes a tuple as all the numbers that describe its arrays, which can be hundreds for each call.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.alloca_once_value(builder, values[0])

    return _Reference(fields)(fields), emit
