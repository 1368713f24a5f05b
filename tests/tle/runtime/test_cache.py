"""No launch runs stale code, and no state of the cache directory fails one."""

import runpy
import textwrap
from typing import NamedTuple

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.compiler import CompiledKernel
from triton.runtime.cache import get_cache_manager

import tle
from helpers import IMPORTS
from tle_codegen import frontend
from tle_codegen.ascend.chips import find_chip
from tle_codegen.ascend.toolchain import Toolchain
from tle_codegen.compat.gpu import load_kernel


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """One entry for each run of the front end."""
    runs, build = [], frontend._build
    monkeypatch.setattr(frontend, "_build", lambda *args: runs.append(args) or build(*args))
    return runs


def unary(op):
    @triton.jit
    def kernel(x, out):
        tl.store(out, op(tl.load(x)))

    return kernel


@pytest.mark.parametrize("target", ["cpu", "check", "sim"])
def test_closures_that_differ_in_a_builtin(target):
    x, outs = torch.tensor([2.5]), torch.zeros(2, 1)
    with tle.target(target):
        unary(tl.floor)[(1,)](x, outs[0])
        unary(tl.ceil)[(1,)](x, outs[1])
    assert outs.flatten().tolist() == [2, 3]


MODULE = """
import dataclasses, enum, os, types
import numpy as np

@triton.jit
def two(): return 2
@triton.jit
def three(): return 3

class Settings:
    N = 2
    def __repr__(self): return "the same"
    def method(self): return config.N
    def __getitem__(self, index): return config.N
    def __add__(self, other): return self.N + other
    @property
    def computed(self): return plain

class Mode(enum.IntEnum):
    FAST = 1
    @property
    def N(self): return plain

class Tagged(int):
    @classmethod
    def of(cls, n):
        tagged = cls(0)
        tagged.N = n
        return tagged

@dataclasses.dataclass(unsafe_hash=True)
class Epilogue:
    act: object
    hidden: object = dataclasses.field(default=2, repr=False, compare=False)

config, settings, epilogue = types.ModuleType("config"), Settings(), Epilogue(two)
config.N, config.table, config.array, config.helper = 2, dict(N=2), np.array([2]), two
helper, plain, sizes, CONSTANT, WRAPPED = two, 2, [2], tl.constexpr(2), tl.constexpr(settings)

@triton.constexpr_function
def reads_global(): return plain
@triton.constexpr_function
def reads_list(index): return sum(size for size in sizes[index:])
@triton.constexpr_function
def reads_module(): return config.N
@triton.constexpr_function
def reads_environment(): return int(os.environ["TLE_TEST_N"])
@triton.constexpr_function
def reads_argument(value): return value.N
@triton.constexpr_function
def calls_another(): return reads_global()
@triton.jit
def with_default(S: tl.constexpr = WRAPPED): return tl.constexpr(S.N)
@tl.core.builtin
def own_builtin(_semantic=None): return _semantic.to_tensor(plain)

@triton.jit
def kernel(out, A: tl.constexpr):
    tl.store(out, {expression})
"""

# What the kernel stores, its argument `A`, and a change that turns the result from 2 into 3.
CHANGES = [
    ("helper()", "None", "helper = three"),
    ("config.N", "None", "config.N = 3"),
    ("config.helper()", "None", "config.helper = three"),
    ("config.table['N']", "None", "config.table['N'] = 3"),
    ("len(config.table) + 1", "None", "config.table['M'] = 0"),
    ("config.array.item(0)", "None", "config.array[0] = 3"),
    ("getattr(config, 'N')", "None", "config.N = 3"),
    ("2 + hasattr(config, 'M')", "None", "config.M = 0"),
    ("CONSTANT", "None", "CONSTANT.value = 3"),
    ("WRAPPED.N", "None", "settings.N = 3"),
    ("A.N", "Settings", "Settings.N = 3"),
    ("A.N", "settings", "settings.N = 3"),
    ("A[0].N", "(settings,)", "Settings.N = 3"),
    ("A.computed", "settings", "plain = 3"),
    ("A.method()", "settings", "config.N = 3"),
    ("A[0]", "settings", "config.N = 3"),
    ("A + 0", "settings", "settings.N = 3"),
    ("A.act()", "epilogue", "epilogue.act = three"),
    ("A.hidden", "Epilogue(two, plain)", "plain = 3"),
    ("A.hidden[0]", "Epilogue(two, sizes)", "sizes[0] = 3"),
    ("A.N", "Tagged.of(plain)", "plain = 3"),
    ("A()", "reads_global", "plain = 3"),
    ("reads_list(0)", "None", "sizes.append(1)"),
    ("reads_module()", "None", "config.N = 3"),
    ("reads_environment()", "None", "os.environ['TLE_TEST_N'] = '3'"),
    ("reads_argument(A)", "settings", "Settings.N = 3"),
    ("reads_argument(A)", "Mode.FAST", "plain = 3"),
    ("reads_global() * (A == 1)", "Mode.FAST", "plain = 3"),
    ("reads_global()", "None", "reads_global.fn.__code__ = (lambda: 3).__code__"),
    ("calls_another()", "None", "plain = 3"),
    ("with_default()", "None", "settings.N = 3"),
    ("own_builtin()", "None", "plain = 3"),
]


def module_storing(expression, folder, extra=""):
    path = folder / "kernels.py"
    path.write_text(IMPORTS + MODULE.format(expression=expression) + textwrap.dedent(extra))
    return runpy.run_path(str(path))["kernel"].fn.__globals__


def stored_by(scope, argument="None"):
    out = torch.zeros(1)
    scope["kernel"][(1,)](out, eval(argument, scope))
    return out.item()


@pytest.mark.filterwarnings("error::tle.KernelWarning")
@pytest.mark.parametrize(("expression", "argument", "change"), CHANGES, ids=[": ".join(each) for each in CHANGES])
def test_a_change_reaches_the_next_launch(tmp_path, monkeypatch, builds, expression, argument, change):
    monkeypatch.setenv("TLE_TEST_N", "2")
    scope = module_storing(expression, tmp_path)
    assert [stored_by(scope, argument), stored_by(scope, argument), len(builds)] == [2, 2, 1]
    exec(change, scope)
    assert [stored_by(scope, argument), stored_by(scope, argument), len(builds)] == [3, 3, 2]


def test_a_rebound_global_constexpr_is_refused_as_in_triton(tmp_path):
    scope = module_storing("CONSTANT", tmp_path)
    assert stored_by(scope) == 2
    scope["CONSTANT"] = tl.constexpr(2)
    assert stored_by(scope) == 2
    scope["CONSTANT"] = tl.constexpr(3)
    with pytest.raises(tle.LaunchError, match="CONSTANT has changed"):
        stored_by(scope)


def test_what_cannot_be_watched_is_read_at_each_launch_with_a_warning(tmp_path):
    extra = """
    @tl.core.builtin
    def opaque(_semantic=None): return _semantic.to_tensor(settings.method())
    """
    scope = module_storing("opaque()", tmp_path, extra)
    with pytest.warns(tle.KernelWarning, match="cannot tell whether `opaque` stays the same"):
        assert stored_by(scope) == 2
        scope["config"].N = 3
        assert stored_by(scope) == 3


def test_a_helper_is_compiled_apart_for_objects_that_print_alike(tmp_path):
    scope = module_storing("10 * with_default() + with_default(A)", tmp_path, "other = Settings()\nother.N = 3")
    assert stored_by(scope, "other") == 23


class Outer(NamedTuple):
    first: object
    second: object = None


class Swapped(NamedTuple):
    second: object
    first: object


@triton.jit
def first_of(pair):
    return pair.first


@triton.jit
def add_nested(out, nested):
    tl.store(out, tl.load(out) + nested.first[0])


@triton.jit
def both_firsts(out, left, right):
    tl.store(out, 10 * first_of(left) + first_of(right))


def test_equal_constants_deep_in_a_named_tuple():
    outs = torch.full((2, 1), 2**24 + 1, dtype=torch.int32)
    for out, zero in zip(outs, (0, 0.0)):
        add_nested[(1,)](out, Outer((tl.constexpr(zero),)))
    assert outs.flatten().tolist() == [2**24 + 1, 2**24]


def test_a_helper_is_compiled_apart_for_named_tuples_with_other_fields():
    out = torch.zeros(1)
    both_firsts[(1,)](out, Outer(2, 3), Swapped(2, 3))
    assert out.item() == 23


def test_an_option_that_has_no_digest_keeps_the_kernel_off_the_disk(cache):
    x, out = torch.tensor([2.5]), torch.zeros(1)
    unary(tl.ceil)[(1,)](x, out, schedule_hint=object())
    assert out.item() == 3 and not list(cache.glob("*/kernel.tle"))
    unary(tl.ceil)[(1,)](x, out, schedule_hint="none")
    assert list(cache.glob("*/kernel.tle"))


def test_a_derived_size_follows_a_rebound_setting(tmp_path):
    extra = """
    @tle.autotune([], [], do_bench=lambda run, quantiles: [1.0])
    @triton.jit
    def total(x, out, BLOCK: tl.constexpr):
        offsets = tl.arange(0, BLOCK)
        tl.store(out, tl.sum(tl.load(x + offsets, offsets < config.N, other=0.0)))
    """
    scope, out = module_storing("0", tmp_path, extra), torch.zeros(1)
    for count in (4, 100):
        scope["config"].N = count
        scope["total"][(1,)](torch.ones(128), out)
        assert out.item() == count


def use_every_cache():
    """Runs on the CPU through the tuner, and compiles for a GPU."""
    configs = [triton.Config({}, num_warps=warps) for warps in (1, 2)]
    x, out = torch.tensor([2.5]), torch.zeros(1)
    tle.autotune(configs, [], do_bench=lambda run, quantiles: [1.0])(unary(tl.ceil))[(1,)](x, out)
    assert out.item() == 3
    assert "cvt.rpi" in tle.compile(unary(tl.ceil), x, out, target="cuda:80").asm["ptx"]


def test_a_cache_that_cannot_be_created(cache, monkeypatch):
    cache.touch()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(cache / "under a file"))
    use_every_cache()
    assert Toolchain.find(find_chip("Ascend910B4")).save_reproducer("", [], "").is_file()


@pytest.mark.parametrize("damage", ["flipped", "unreadable"])
def test_a_cache_whose_every_file_is_damaged(cache, damage):
    use_every_cache()
    files = [path for path in cache.rglob("*") if path.is_file()]
    assert {path.name for path in files} == {"kernel.tle", "choice.tle", "triton.tle"}
    for path in files:
        if damage == "flipped":
            path.write_bytes((np.frombuffer(path.read_bytes(), np.uint8) ^ 1).tobytes())
        else:
            path.unlink()
            path.mkdir()
    use_every_cache()


def test_a_gpu_kernel_is_loaded_with_no_usable_cache(cache, monkeypatch):
    """With no GPU, a stand-in does what Triton's loader does with the cache: it stores its C launcher there."""
    compiled = tle.compile(unary(tl.ceil), torch.float32, torch.float32, target="cuda:80")
    cache.with_name("file").touch()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(cache.with_name("file") / "cache"))
    monkeypatch.setattr(CompiledKernel, "_init_handles", lambda self: get_cache_manager("00").put(b"", "launcher.so"))
    loaded = load_kernel("kernel", compiled._artifact.metadata["output"], ["*fp32", "*fp32"])
    assert loaded.asm["ptx"] == compiled.asm["ptx"] and loaded.kernel == compiled._artifact.binary
    assert triton.knobs.cache.dir == str(cache.with_name("file") / "cache")
