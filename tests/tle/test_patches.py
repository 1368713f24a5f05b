"""``import tle`` changes in Triton what ``compat/patches.py`` lists, and nothing else."""

import importlib
import json
import subprocess
import sys

import tle
from tle_codegen.compat.patches import PATCHES

#: Prints what differs after the import: in Triton's modules, in their classes and dictionaries, and in `sys.modules`.
SCRIPT = """
import json, sys, types
import torch, triton, triton.compiler.code_generator, triton.runtime.interpreter, triton.testing

def state():
    found = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] != "triton":
            continue
        found[name] = module
        for key, value in vars(module).items() if name in stock else ():
            if key.startswith("__") or key == "_triton_jit_function_registry":  # Every @triton.jit enters that.
                continue
            found[f"{name}.{key}"] = value
            if isinstance(value, type) and value.__module__ == name:
                found.update({f"{name}.{key}.{member}": each for member, each in vars(value).items()})
            elif isinstance(value, dict) and value is not sys.modules:
                found.update({f"{name}.{key}[{entry}]": each for entry, each in value.items()})
    return found

stock = set(sys.modules)
before = state()
import tle
after = state()
is_loaded = lambda value: isinstance(value, types.ModuleType) and "/triton/" in (getattr(value, "__file__", "") or "")
changed = [name for name in before | after if before.get(name) is not after.get(name)]
print(json.dumps([name for name in changed if name in before or not is_loaded(after[name])]))
"""
ALIASES = [
    "experimental.tle",
    "experimental.tle.dsa",
    "experimental.tle.dsa.ascend",
    "experimental.tle.dsa.ascend.libdevice",
    "experimental.tle.gpu",
    "experimental.tle.gpu.types",
    "experimental.tle.language",
    "experimental.tle.language.gpu",
    "experimental.tle.language.gpu.types",
    "experimental.tle.language.dsa",
    "experimental.tle.language.dsa.ascend",
    "experimental.tle.language.dsa.ascend.libdevice",
    "language.extra.cann",
    "language.extra.cann.extension",
    "language.extra.cann.libdevice",
    "language.extra.ascend",
    "language.extra.ascend.libdevice",
    "language.extra.deeplink",
    *(f"language.extra.deeplink{end}" for end in (".extension", ".libdevice", ".cann")),
    *(f"language.extra.deeplink.cann.{end}" for end in ("extension", "libdevice", "buffer")),
    "extension",
    "extension.buffer",
    "extension.buffer.language",
    "backends.ascend",
    "backends.ascend.testing",
]
BUILTINS = [
    "extract_slice",
    "insert_slice",
    "get_element",
    "compile_hint",
    "multibuffer",
    "parallel",
    "sync_block_set",
    "sync_block_wait",
    "sync_block_all",
]
CHANGES = {
    "JITFunction.run": ["runtime.jit.JITFunction.run"],
    "InterpretedFunction.run": ["runtime.interpreter.InterpretedFunction.run"],
    "Autotuner._bench": ["runtime.autotuner.Autotuner._bench"],
    "core.validate_block_shape": ["language.core.validate_block_shape"],
    "tl.advance": ["language.advance"],
    "each driver's __init__ and get_device_properties": [
        "backends.nvidia.driver.CudaDriver.__init__",
        "backends.amd.driver.HIPDriver.__init__",
    ],
    "backends['tle']": ["backends.backends[tle]", "compiler.compiler.backends[tle]", "runtime.driver.backends[tle]"],
    "new modules under triton": ALIASES,
    "sys.meta_path": [],
    "new builtins in tl": [f"language.{name}" for name in BUILTINS],
    "new methods of tl.tensor": ["language.core.tensor.extract_tile", "language.core.tensor.insert_tile"],
    "tl.math.tanh": ["language.math.tanh"],
    "CUDABackend.make_ttgir": [],
    "HIPBackend.make_ttgir": [],
    "CUDABackend.make_ptx": [],
}


def test_the_list_of_patches_is_pinned():
    assert [(patch.changes, patch.in_worker) for patch in PATCHES] == [(name, "Backend." in name) for name in CHANGES]


def test_importing_tle_changes_nothing_else_in_triton():
    printed = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True).stdout
    changed = {name.removeprefix("triton.") for name in json.loads(printed)}
    assert changed | {"language.advance"} == {name for names in CHANGES.values() for name in names}  # 3.6 has it


def test_an_alias_runs_no_second_copy_of_a_package():
    ascend, libdevice = tle.dsa.ascend, tle.dsa.ascend.libdevice
    for alias in ("triton.experimental.tle", "triton.experimental.tle.language"):
        assert importlib.import_module(f"{alias}.dsa.ascend") is ascend is tle.dsa.ascend
        assert importlib.import_module(f"{alias}.dsa.ascend.libdevice") is libdevice is ascend.libdevice
