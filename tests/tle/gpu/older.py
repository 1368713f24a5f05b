"""A pytest plugin that checks the numbers of code for an older NVIDIA GPU on a newer one.

With ``-p gpu.older --run-as cuda:80 --target cuda``, every launch is compiled for that GPU, with the operators' tiles
for it, and the driver assembles the PTX for the GPU that is present.
"""

import pytest

from tle_codegen.compat import gpu as stock


def pytest_addoption(parser):
    parser.addoption("--run-as", required=True, help="the target whose code runs on this GPU")


def pytest_configure(config):
    patch, load = pytest.MonkeyPatch(), stock.load_kernel
    config.add_cleanup(patch.undo)

    def load_ptx(name, output, types):
        return load(name, stock.Output(output.hash, output.files | {"cubin": output.files["ptx"] + b"\0"}), types)

    patch.setattr(stock, "load_kernel", load_ptx)
    for module in "launch", "targets":
        patch.setattr(f"tle.runtime.{module}.device_target", lambda device: config.getoption("--run-as"))
