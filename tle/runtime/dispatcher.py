"""From a kernel and its arguments to a compiled kernel."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from tle.runtime.compiled_kernel import CompiledKernel
from tle.runtime.dependencies import source_key
from tle.runtime.disk_cache import cached_artifact
from tle.runtime.options import checked_options
from tle.runtime.stages import Stages
from tle_codegen import errors, ir
from tle_codegen.compat.jit import (
    JITCallable,
    changed_global,
    definition_of,
    make_binder,
    specialize,
    without_constant_ones,
)
from tle_codegen.errors import CapacityError, CompileError, KernelError, LaunchError, SetupError, collect_warnings
from tle_codegen.frontend import kernel_source
from tle_codegen.hints import HintManager
from tle_codegen.target import Artifact, KernelSource, Options, Target, get_target, replacement_in

#: Each argument's type, and what else it is specialised by.
Types = list[tuple[Any, Any]]


class Dispatcher:
    """The compiled forms of one kernel on one device."""

    def __init__(self, kernel: JITFunction, target: Target) -> None:
        self.kernel = kernel
        self.target = target
        self._binder = make_binder(kernel, target.specializes_alignment)
        self.compiled: dict[Hashable, CompiledKernel] = {}

    @classmethod
    def of(cls, kernel: JITFunction, target: str, device_index: int | None = None) -> Dispatcher:
        dispatchers: dict[Hashable, Dispatcher] = kernel.__dict__.setdefault("_tle_dispatchers", {})
        key = target, device_index
        return dispatchers.get(key) or dispatchers.setdefault(key, cls(kernel, get_target(target)))

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], Types, dict[str, Any]]:
        """The arguments by name, their types, and the launch options."""
        kernel = self.kernel
        try:
            arguments, types, options = self._binder(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{kernel.__name__}: {str(error).removeprefix('dynamic_func() ')}") from None
        except KeyError as dtype:
            raise TypeError(f"{kernel.__name__}: Triton has no type for tensors of {dtype}") from None
        if kernel.debug or triton.knobs.runtime.debug:
            options["debug"] = options.get("debug", True)
        return arguments, types, options

    def lookup(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[CompiledKernel, dict[str, Any]]:
        """The compiled kernel for these arguments, and the arguments by name."""
        kernel = self.kernel
        arguments, types, options = self.bind(args, kwargs)
        # The text tells apart what compares equal: 1, 1.0 and True, or named tuples with different fields.
        ambiguous = [
            getattr(kind, "_fields", key) for kind, key in types if kind == "constexpr" or type(kind) is not str
        ]
        key = tuple(types), repr(ambiguous), repr(options) if options else ""
        try:
            compiled = self.compiled.get(key)
        except TypeError as error:
            raise TypeError(f"{kernel.__name__}: each tl.constexpr argument must be hashable ({error})") from None
        if compiled is None:
            with errors.attempt(self.target.name) as notes:
                compiled = self._compile(arguments, types, checked_options(kernel, options))
            compiled._fallbacks = [note for note in notes if isinstance(note, errors.Fallback)]
            self.compiled[key] = compiled
        elif compiled._fallbacks and errors.is_strict():
            errors.issue(compiled._fallbacks, self.target.name)
        if name := changed_global(kernel):
            raise LaunchError(
                f"the global variable {name} has changed since this kernel was compiled", definition_of(kernel)
            )
        return compiled, arguments

    def source(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> KernelSource:
        """The kernel's IR for these arguments, without compiling it further."""
        return self.read(*self.bind(args, kwargs))[0]

    def read(self, arguments: dict[str, Any], types: Types, options: Options) -> tuple[KernelSource, Types]:
        """The IR that a launch with these bound arguments would compile, and the types that they then have."""
        source = kernel_source(self.kernel, specialize(arguments, types), self.target, options)
        general = without_constant_ones(self.kernel, arguments, types)
        if general != types:
            try:
                _ = source.function
            except CompileError:
                return self.read(arguments, general, options)
        return source, types

    def _compile(self, arguments: dict[str, Any], types: Types, options: Options) -> CompiledKernel:
        try:
            return self._compile_as(arguments, types, options)
        except CompileError as error:
            # That an argument happens to be 1 must not refuse a kernel, as a constant extent `n - 8` would.
            general = without_constant_ones(self.kernel, arguments, types)
            if general != types and not isinstance(error, CapacityError):
                with suppress(CompileError):
                    return self._compile_as(arguments, general, options)
            raise

    def _compile_as(self, arguments: dict[str, Any], types: Types, options: Options) -> CompiledKernel:
        kernel, target = self.kernel, self.target
        specialization = specialize(arguments, types)
        source = kernel_source(kernel, specialization, target, options)
        try:
            identity = source_key(kernel)
        except (AttributeError, RuntimeError, TypeError) as error:
            _ = source.function  # Triton's dependency finder gives no line; the front end will
            raise CompileError(str(error), source.location) from error
        constants = {path: _constant_key(value) for path, value in specialization.constants.items()}
        key = repr([identity, specialization.signature, constants, specialization.attrs, options])
        stages = Stages(source, target, key)
        options = stages.with_override(options)
        environment = (
            target.fingerprint(),
            HintManager.fingerprint(),
            triton.knobs.language.fp32_default,
            replacement_in(options),
        )
        with stages.dumping_passes() as dumps:
            artifact = cached_artifact(key + repr(environment), lambda: _compile_source(target, source, options), dumps)
        stages.dump(artifact)
        return CompiledKernel(
            target, _without_warnings(source), artifact, [type for type, _ in types], arguments, options
        )


def _constant_key(value: Any) -> Any:
    if isinstance(value, tl.constexpr):
        return _constant_key(value.value)
    if isinstance(value, tuple):
        return getattr(value, "_fields", None), *map(_constant_key, value)
    return source_key(value) if isinstance(value, JITCallable) else value


def _without_warnings(source: KernelSource) -> KernelSource:
    """After a cache hit the IR may yet be built, and the stored warnings have been issued already."""

    def build() -> ir.Function:
        with collect_warnings():
            return source.function

    return KernelSource(source.name, source.location, source.parameters, build)


def _compile_source(target: Target, source: KernelSource, options: Options) -> Artifact:
    try:
        artifact = target.compile(source, options)
    except (KernelError, SetupError, Warning):
        raise
    except Exception as error:
        message = f"TLE failed while compiling this kernel for {target.name}, which is a fault of TLE: {error!r}"
        raise errors.InternalError(message, source.location) from error
    artifact.asm = {"tle": ir.print_function(source.function), **artifact.asm}
    return artifact
