import platform
from functools import partial

import pytest
import torch
import triton

from tle_codegen import native


@pytest.fixture
def threads():
    """Sets torch's number of threads for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(params=["", "x86-64"] if platform.machine() == "x86_64" else [""], ids=lambda name: name or "host")
def jit(request, monkeypatch, tmp_path):
    """Makes a fresh kernel that is compiled for this processor, then for one with neither AVX nor FMA nor f16."""
    monkeypatch.setattr(native, "compile_for_cpu", partial(native.compile_for_cpu, processor=request.param))
    with triton.knobs.cache.scope():
        triton.knobs.cache.dir = str(tmp_path)
        yield lambda kernel: triton.jit(kernel.fn)
