"""From a kernel and its arguments to a compiled kernel."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import triton
from triton.runtime.jit import JITFunction

from tle.runtime.arguments import (
    ArgumentError,
    Signature,
    check_for,
    holds_object,
    integer_check,
    is_integer_type,
    untyped_arguments,
    with_contents,
)
from tle.runtime.artifacts import cached_artifact, source_key
from tle.runtime.compiled_kernel import CompiledKernel
from tle.runtime.options import checked_options
from tle.runtime.stages import Stages
from tle_codegen import errors, ir
from tle_codegen.compat.jit import Path, definition_of, make_binder, specialize, without_constant_ones
from tle_codegen.errors import (
    CapacityError,
    CompileError,
    KernelError,
    LaunchError,
    SetupError,
    suppress_refusals,
    warn,
)
from tle_codegen.frontend import kernel_source
from tle_codegen.frontend.reads import Reads
from tle_codegen.frontend.snapshots import EXACT_TYPES, snapshot
from tle_codegen.hints import HintManager
from tle_codegen.target import Artifact, KernelSource, Options, Target, get_target, replacement_in

#: Each argument's type, and what else it is specialised by.
Types = list[tuple[Any, Any]]


class _Entry(NamedTuple):
    """A compiled kernel, which is right for as long as none of ``reads`` changes."""

    compiled: CompiledKernel
    reads: Reads
    source_key: str | None
    fallbacks: Sequence[errors.Fallback]
    #: The warnings and fallbacks that have not reached the author yet, as only the autotuner has run this form.
    unissued: list[errors.Note]


class Dispatcher:
    """The compiled forms of one kernel on one device."""

    def __init__(self, kernel: JITFunction, target: Target) -> None:
        self.kernel = kernel
        self.target = target
        self._binder = make_binder(kernel, target.specializes_alignment)
        self._entries: dict[Hashable, _Entry] = {}
        # Any other integer gets a type that holds it.
        self._annotated_integers = {
            parameter.name: integer_check(parameter.name, parameter.annotation_type, is_annotated=True)
            for parameter in kernel.params
            if is_integer_type(parameter.annotation_type) and parameter.annotation_type != "u1"
        }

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
        except (TypeError, OverflowError) as error:
            given = {**dict(zip(kernel.arg_names, args)), **kwargs}
            run_time = {each.name: given.get(each.name) for each in kernel.params if not each.is_constexpr}
            complaint = next(untyped_arguments(run_time), str(error).removeprefix("dynamic_func() "))
            raise ArgumentError(f"{kernel.__name__}: {complaint}", definition_of(kernel)) from None
        except KeyError as dtype:
            raise TypeError(f"{kernel.__name__}: Triton has no type for tensors of {dtype}") from None
        for name, check in self._annotated_integers.items():
            if expected := check(arguments[name]):
                raise ArgumentError(f"{kernel.__name__} takes {expected}", definition_of(kernel))
        if kernel.debug or triton.knobs.runtime.debug:
            options["debug"] = options.get("debug", True)
        return arguments, types, options

    def lookup(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[CompiledKernel, dict[str, Any]]:
        """The compiled kernel for these arguments, and the arguments by name."""
        arguments, types, options = self.bind(args, kwargs)
        exact = [each if type(each[1]) in EXACT_TYPES else (each[0], snapshot(each[1])) for each in types]
        key = *exact, repr(options) if options else ""
        entry = self._entries.get(key)
        if entry is None or entry.reads.changed():
            entry = self._entries[key] = self._new_entry(arguments, types, options, entry)
        if entry.unissued:
            errors.issue(entry.unissued, self.target.name)  # An error under TLE_STRICT comes here, beyond every retry.
            if not errors.is_collecting():
                entry.unissued.clear()
        elif entry.fallbacks and errors.is_strict():
            errors.issue(entry.fallbacks, self.target.name)
        return entry.compiled, arguments

    def source(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> KernelSource:
        """The kernel's IR for these arguments, without compiling it further."""
        return self.read(*self.bind(args, kwargs), Reads())[0]

    def read(
        self,
        arguments: dict[str, Any],
        types: Types,
        options: Options,
        reads: Reads,
        unaligned: frozenset[Path] = frozenset(),
    ) -> tuple[KernelSource, Types]:
        """The IR that a launch with these bound arguments would compile, and the types that they then have.

        That an argument happens to be 1 must not make the front end refuse a kernel, as a constant extent ``n - 8``
        would. Such an argument then stays a run-time value.
        """

        def source_for(types: Types) -> KernelSource:
            specialization = specialize(arguments, types)
            for path in unaligned:
                del specialization.attrs[path]
            return kernel_source(self.kernel, specialization, self.target, options, reads)

        general = without_constant_ones(self.kernel, arguments, types)
        for each in (types, general) if general != types else ():
            source = source_for(each)
            with suppress_refusals(CompileError) as refusals, errors.attempt():
                _ = source.function
                return source, each
            if isinstance(refusals[0], CapacityError):
                break
        return source_for(types), types

    def _new_entry(self, arguments: dict[str, Any], types: Types, options: Options, outdated: _Entry | None) -> _Entry:
        kernel = self.kernel
        if outdated and (read := outdated.reads.changed()) and read.is_global_constexpr:  # as in stock Triton
            message = f"the global variable {read.name} has changed since this kernel was compiled"
            raise LaunchError(f"{message}; pass it as an argument, or define the kernel again", definition_of(kernel))
        for parameter in kernel.params:
            if parameter.is_constexpr and not isinstance(value := arguments[parameter.name], Hashable):
                message = (
                    f"each tl.constexpr argument must be hashable, and `{parameter.name}` is a {type(value).__name__}"
                )
                raise ArgumentError(
                    f"{kernel.__name__}: {message}; use a tuple or a frozen dataclass", definition_of(kernel)
                )
        options = checked_options(kernel, options)
        try:
            return self._compile(arguments, types, options, outdated)
        except errors.ToolchainError as failure:
            general = without_constant_ones(kernel, arguments, types)
            if general != types:
                with suppress_refusals(CompileError):
                    cause = f"arguments that are 1 stay run-time values, because as constants: {failure.message}"
                    fallback = errors.Fallback(cause, failure.location or definition_of(kernel))
                    entry = self._compile(arguments, general, options, None)
                    return entry._replace(fallbacks=[fallback, *entry.fallbacks], unissued=[fallback, *entry.unissued])
            raise

    def _compile(
        self,
        arguments: dict[str, Any],
        types: Types,
        options: Options,
        outdated: _Entry | None = None,
        unaligned: frozenset[Path] = frozenset(),
    ) -> _Entry:
        kernel, reads = self.kernel, Reads()
        with errors.collect_warnings() as notes:
            source, types = self.read(arguments, types, options, reads, unaligned)
            key = source_key(source, options)
            if key and outdated and key == outdated.source_key:
                return outdated._replace(reads=reads)
            if read := reads.changed():
                warn(
                    f"TLE cannot tell whether `{read.name}` stays the same, so each launch reads this kernel's source "
                    "again, which takes milliseconds; compute the value on the host, and pass it as a tl.constexpr",
                    source.location,
                )
            artifact, overridden = self._artifact(source, options, key)

        def compile_unaligned(values: Sequence[Any], paths: frozenset[Path]) -> CompiledKernel:
            entry = self._compile(dict(zip(kernel.arg_names, values)), types, options, None, paths)
            errors.issue(entry.unissued, self.target.name)
            return entry.compiled

        kinds = [kind for kind, _ in types]
        checks = [
            check_for(parameter.name, kind, arguments[parameter.name], bool(parameter.annotation_type))
            for parameter, kind in zip(kernel.params, kinds)
        ]
        checks = [
            with_contents(name, check, reads.changed)
            if kind == "constexpr" and holds_object(arguments[name])
            else check
            for name, kind, check in zip(kernel.arg_names, kinds, checks)
        ]
        aligned = [path for path in specialize(arguments, types).attrs if path not in unaligned]
        constants = {each.num: arguments[each.name] for each in kernel.params if each.is_constexpr}
        signature = Signature(kinds, checks, aligned, constants)
        compiled = CompiledKernel(kernel, self.target, source, artifact, signature, overridden, compile_unaligned)
        return _Entry(compiled, reads, key, [note for note in notes if isinstance(note, errors.Fallback)], notes)

    def _artifact(self, source: KernelSource, options: Options, key: str | None) -> tuple[Artifact, Options]:
        """The artifact, and the options with which it was compiled."""
        target = self.target
        stages = Stages(source, target, key or ir.print_function(source.function))
        options = stages.with_override(options)
        environment = repr([target.fingerprint(), HintManager.fingerprint(), options, replacement_in(options)])
        with stages.dumping_passes() as dumps:
            artifact = cached_artifact(
                key and key + environment, partial(_compile_source, target, source, options), dumps
            )
        stages.dump(artifact)
        return artifact, options


def _compile_source(target: Target, source: KernelSource, options: Options) -> Artifact:
    try:
        artifact = target.compile(source, options)
    except (KernelError, SetupError, Warning):
        raise
    except OSError as error:
        raise SetupError(
            f"compiling for {target.name} failed with {error}; it needs room for temporary files, which TMPDIR can move"
        ) from error
    except Exception as error:
        message = f"TLE failed while compiling this kernel for {target.name}, which is a fault of TLE: {error!r}"
        raise errors.InternalError(message, source.location) from error
    artifact.asm = {"tle": ir.print_function(source.function), **artifact.asm}
    return artifact
