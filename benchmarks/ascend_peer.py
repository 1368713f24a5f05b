"""Compiles one kernel with triton-ascend 3.2.0. `ascend.py` runs this in the peer's own environment.

Reads a request as JSON from standard input, and prints the final IR and the best compile time as JSON.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import ascend_kernels
from triton._C.libtriton import ir
from triton.backends.ascend import compiler
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


def compile_once(request: dict[str, Any]) -> str:
    """The peer's own stages and flags. `triton.compile` itself refuses to start without CANN."""
    kernel = getattr(ascend_kernels, request["kernel"])
    backend = compiler.AscendBackend(GPUTarget("npu", request["chip"], 0))
    options = backend.parse_options({"multibuffer": request["multibuffer"]})
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    source = ASTSource(kernel, dict(zip(kernel.arg_names, request["types"])), request["constants"])
    module = source.make_ir(options, backend.get_codegen_implementation(), backend.get_module_map(), context)
    metadata = dict(vars(options))
    linalg = compiler.ttir_to_linalg(compiler.make_ttir(module, metadata, options), metadata, options, named_ops=True)
    with tempfile.TemporaryDirectory() as name:
        Path(name, "kernel.mlir").write_text(linalg)
        flags = [
            f"--target={request['chip']}",
            f"--enable-auto-multi-buffer={options.multibuffer}",
            f"--enable-auto-bind-sub-block={options.enable_auto_bind_sub_block}",
            "--enable-hfusion-compile=true",
            "--enable-hivm-compile=true",
            "--enable-triton-kernel-compile=true",
            "--mlir-print-op-generic",
            "--save-temps=.",
        ]
        subprocess.run([request["compiler"], "kernel.mlir", *flags, "-o=kernel"], cwd=name, capture_output=True)
        return Path(name, "module.hivm.opt.mlir").read_text()


def main() -> None:
    request = json.load(sys.stdin)
    times = []
    for _ in range(request["repeats"]):
        start = time.perf_counter()
        final_ir = compile_once(request)
        times.append(time.perf_counter() - start)
    print(json.dumps({"final_ir": final_ir, "seconds": min(times)}))


if __name__ == "__main__":
    main()
