"""Everything that TLE changes in Triton.

The front end also runs copies of some of Triton's functions (``generator.py``), and swaps some builtins while it reads
a kernel (``frontend/substitutes.py``). Neither changes Triton's modules. While a worker only sizes a kernel's
shared memory, ``gpu_stages.shared_bytes`` stops the back end at ``add_to_llvmir`` for a moment.
"""

from __future__ import annotations

import functools
import importlib.abc
import importlib.machinery
import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import triton.language as tl
from triton.backends import Backend, backends
from triton.backends.amd.compiler import HIPBackend
from triton.backends.nvidia.compiler import CUDABackend
from triton.language import core
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from tle_codegen.compat.gpu_stages import drop_identities
from tle_codegen.compat.ptx import avoid_faults
from tle_codegen.compat.shapes import validate_shape

#: By name, since importing it would slow the start of each worker.
_INTERPRETED = "triton.runtime.interpreter:InterpretedFunction"


class Extensions(NamedTuple):
    """What the package ``tle`` supplies, since the compiler cannot import it."""

    run: Callable[..., Any]
    run_interpreted: Callable[..., Any]
    bench: Callable[..., Any]
    backend: Backend
    extend_properties: Callable[[dict[str, int]], dict[str, int]]
    #: Each alias, after its parent: one of our modules, or the contents of a new one.
    modules: Mapping[str, ModuleType | dict[str, Any]]
    #: Aliases whose contents are made when they are first imported.
    lazy_modules: Mapping[str, Callable[[], Mapping[str, Any]]]
    builtins: Mapping[str, Any]
    methods: Mapping[str, Any]
    tanh: Callable[..., Any]


class Patch(NamedTuple):
    """``apply`` is given the :class:`Extensions`, or in a worker ``None``."""

    changes: str
    why: str
    apply: Callable[[Any], object]
    #: Whether it is for the processes that compile our kernels for GPUs, in place of the user's.
    in_worker: bool = False


def _extend_device_properties(ours: Extensions) -> None:
    """No driver is started for this."""

    def extend(instance: Any) -> None:
        stock = instance.utils.get_device_properties
        instance.utils.get_device_properties = lambda device: ours.extend_properties(stock(device))

    def extending(construct: Any) -> Any:
        @functools.wraps(construct)
        def construct_and_extend(self: Any) -> None:
            construct(self)
            extend(self)

        return construct_and_extend

    for backend in backends.values():
        backend.driver.__init__ = extending(backend.driver.__init__)
    if driver._active is not None:
        extend(driver._active)


def new_module(name: str, contents: Mapping[str, Any]) -> ModuleType:
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, is_package=True))
    vars(module).update(contents, __all__=[name for name in contents if not name.startswith("__")])
    return module


class LazyModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """At the end of ``sys.meta_path``, it supplies the modules that nothing else has."""

    def __init__(self, contents: Mapping[str, Callable[[], Mapping[str, Any]]]) -> None:
        self._contents = contents

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if self.maker_of(name) else None

    def exec_module(self, module: ModuleType) -> None:
        make = self.maker_of(module.__name__)
        vars(module).update(make() if make else {})

    def maker_of(self, name: str) -> Callable[[], Mapping[str, Any]] | None:
        return self._contents.get(name)


def _add_methods(ours: Extensions) -> None:
    for name in ours.methods.keys() - vars(tl.tensor).keys():
        setattr(tl.tensor, name, ours.methods[name])


def _add_modules(ours: Extensions) -> None:
    """A real module is left alone, with all that is under it."""
    real: list[str] = []
    added: set[str] = set()
    for name, alias in ours.modules.items():
        parent, _, child = name.rpartition(".")
        # Under an alias of one of our packages, a search would find our own file, and an import would run it again.
        if parent not in added and (
            name.startswith(tuple(real)) or name in sys.modules or importlib.util.find_spec(name)
        ):
            real.append(f"{name}.")
            continue
        module = sys.modules[name] = alias if isinstance(alias, ModuleType) else new_module(name, alias)
        setattr(importlib.import_module(parent), child, module)
        added.add(name)


def _follow_stage(
    name: str,
    amend: Callable[[Any], Any],
    wrap: Callable[[Any], Any] = lambda method: method,
    backend: type = CUDABackend,
) -> None:
    stock = getattr(backend, name)
    setattr(backend, name, wrap(lambda *arguments: amend(stock(*arguments))))


PATCHES = [
    Patch(
        "JITFunction.run",
        "Takes the launches that are TLE's, and hands the others to the function that it replaces.",
        lambda ours: setattr(JITFunction, "run", ours.run),
    ),
    Patch(
        "InterpretedFunction.run",
        "Keeps TRITON_INTERPRET=1 from passing for a target of TLE's.",
        lambda ours: setattr(pkgutil.resolve_name(_INTERPRETED), "run", ours.run_interpreted),
    ),
    Patch(
        "Autotuner._bench",
        "Ranks configurations by their estimate where they run in the simulator, whose own time means nothing.",
        lambda ours: setattr(Autotuner, "_bench", ours.bench),
    ),
    Patch(
        "core.validate_block_shape",
        "Allows sizes that are no powers of two, only while TLE reads a kernel.",
        lambda _: setattr(core, "validate_block_shape", validate_shape),
    ),
    Patch(
        "tl.advance",
        "Triton 3.9 no longer exports it, and TLE has block pointers on every version.",
        lambda _: setattr(tl, "advance", core.advance),
    ),
    Patch(
        "each driver's __init__ and get_device_properties",
        "Host code for Ascend sizes its grids by `num_aicore` and `num_vectorcore`.",
        _extend_device_properties,
    ),
    Patch(
        "backends['tle']",
        "Without a GPU, Triton's autotuner and benchmarks still need an active driver.",
        lambda ours: backends.update(tle=ours.backend),
    ),
    Patch("new modules under triton", "Kernels written for the Ascend forks import them.", _add_modules),
    Patch(
        "sys.meta_path",
        "Host code imports the forks' utility modules. As in triton-ascend, one of them replaces `triton.autotune`.",
        lambda ours: sys.meta_path.append(LazyModules(ours.lazy_modules)),
    ),
    Patch(
        "new builtins in tl",
        "Older releases of triton-ascend have them there.",
        lambda ours: [vars(tl).setdefault(name, builtin) for name, builtin in ours.builtins.items()],
    ),
    Patch("new methods of tl.tensor", "FlagTree has them.", _add_methods),
    Patch("tl.math.tanh", "triton-ascend has it.", lambda ours: vars(tl.math).setdefault("tanh", ours.tanh)),
    Patch(
        "CUDABackend.make_ttgir",
        "Removes the gathers that were only there to hold a layout.",
        lambda _: _follow_stage("make_ttgir", drop_identities, staticmethod),
        in_worker=True,
    ),
    Patch(
        "HIPBackend.make_ttgir",
        "Does the same.",
        lambda _: _follow_stage("make_ttgir", drop_identities, staticmethod, HIPBackend),
        in_worker=True,
    ),
    Patch(
        "CUDABackend.make_ptx",
        "Rewrites what ptxas 12.8 and 12.9 get wrong.",
        lambda _: _follow_stage("make_ptx", avoid_faults),
        in_worker=True,
    ),
]


def apply(ours: Extensions | None) -> None:
    """Patches the user's process, or without extensions a worker."""
    for patch in PATCHES:
        if patch.in_worker == (ours is None):
            patch.apply(ours)
