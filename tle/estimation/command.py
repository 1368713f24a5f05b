"""Runs a script, and prints the estimate of its launches."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from tle.estimation.api import estimate
from tle.runtime.script import run_script
from tle_codegen.target import get_target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--chip", default="Ascend910B4", type=_chip, help="a 910B or 910_93 (default: %(default)s)")
    parser.add_argument("--trace", type=_new_file, metavar="FILE", help="also write a timeline that Perfetto opens")
    parser.add_argument("--npu", action="store_true", help="run host code for torch_npu with no NPU")
    parser.add_argument("script", type=_script)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")


def main(options: argparse.Namespace) -> int:
    """If the script fails, the launches before that are still reported."""
    with estimate(options.chip) as result:
        try:
            run_script(options.script, options.arguments)
        finally:
            print(result)
            if options.trace:
                result.save_trace(options.trace)
                print(f"Wrote {options.trace}", file=sys.stderr)
    return 0


def _chip(name: str) -> str:
    try:
        return get_target(f"sim:{name}").name.removeprefix("sim:")
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _script(path: str) -> str:
    if not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"there is no script {path}")
    return path


def _new_file(name: str) -> Path:
    path = Path(name)
    if path.suffix == ".py" or path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"cannot write a timeline to {path}")
    return path
