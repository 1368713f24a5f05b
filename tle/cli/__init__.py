"""The ``tle`` command."""

from __future__ import annotations

import argparse
import importlib.util
import os
import sys
from collections.abc import Sequence

import tle
from tle import explain
from tle.cli.demo import demo
from tle.cli.info import info
from tle.cli.run import prepare
from tle.estimation import command as estimate
from tle.runtime.script import run_module, run_script
from tle_codegen.errors import KernelError, SetupError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tle", description=tle.__doc__)
    parser.add_argument("--version", action="version", version=f"tle {tle.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="run sparse attention on the best device, and check it against PyTorch")
    commands.add_parser("info", help="show what was found, and which targets work")
    run = commands.add_parser("run", help="run a script with TLE imported")
    run.add_argument("--target", help="how launches on CPU tensors run: cpu, check, sim or sim:<chip>")
    run.add_argument("--npu", action="store_true", help="run host code for torch_npu with no NPU")
    run.add_argument("-m", dest="is_module", action="store_true", help="run a module, as `python -m` does")
    run.add_argument("script", help="a file, or after -m a module")
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")
    commands.add_parser("explain", help="report on each kernel that a script launches")
    estimate.add_arguments(commands.add_parser("estimate", help="estimate a script's launches on an Ascend chip"))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if list(argv[:1]) == ["explain"]:
        return explain.main(argv[1:])
    parser = _parser()
    options = parser.parse_args(argv)
    try:
        if options.command == "estimate":
            if options.npu:
                prepare(f"sim:{options.chip}", npu=True)
            return estimate.main(options)
        if options.command != "run":
            return demo() if options.command == "demo" else info()
        if options.is_module:
            sys.path.insert(0, os.getcwd())
            if not importlib.util.find_spec(options.script.partition(".")[0]):
                parser.error(f"there is no module {options.script}")
        elif not os.path.isfile(options.script):
            parser.error(f"there is no script {options.script}")
        try:
            prepare(options.target, options.npu)
        except ValueError as error:
            parser.error(str(error))
        (run_module if options.is_module else run_script)(options.script, options.arguments)
    except (KernelError, SetupError) as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return 1
    return 0
