"""Runs a script, and reports on the kernels that it launches."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from tle.explain.collect import Collector
from tle.explain.model import Report
from tle.explain.page import render_page
from tle.explain.text import render_text
from tle.runtime.launch import observe_launches
from tle.runtime.script import run_script
from tle_codegen.target import get_target

DEFAULT_TARGETS = ("Ascend910B4", "cuda:90", "hip:gfx950")
_PAGE_BESIDE_SCRIPT = ""


def main(argv: Sequence[str]) -> int:
    """``argv`` is what follows ``tle explain``. The status is 1 if the script failed or a kernel is faulty."""
    parser = argparse.ArgumentParser(
        prog="tle explain",
        description="Runs a script, and reports the memory, accesses and faults of each kernel that it launches.",
        epilog="Arguments after -- go to the script.",
    )
    parser.add_argument("script", nargs="?", help="a Python file")
    parser.add_argument(
        "--target",
        action="append",
        type=_target_name,
        help=f"a target to report on; may be repeated (default: {', '.join(DEFAULT_TARGETS)})",
    )
    parser.add_argument(
        "--html", nargs="?", const=_PAGE_BESIDE_SCRIPT, metavar="FILE", help="also write a page (default: SCRIPT.html)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON; the script's own output goes to stderr")
    own = argv[: argv.index("--")] if "--" in argv else argv
    options, script_arguments = parser.parse_args(own), argv[len(own) + 1 :]
    if options.script is None and options.html:
        options.script, options.html = options.html, _PAGE_BESIDE_SCRIPT  # `--html script.py`
    if options.script is None or not Path(options.script).is_file():
        parser.error(f"there is no file {options.script}" if options.script else "a script is required")
    page = None if options.html is None else Path(options.html or Path(options.script).with_suffix(".html"))
    if page and (page.suffix == ".py" or page.is_dir() or not page.parent.is_dir()):
        parser.error(f"cannot write a page to {page}")

    with contextlib.redirect_stdout(sys.stderr if options.json else sys.stdout):
        report = explain(options.script, script_arguments, options.target or DEFAULT_TARGETS)
    print(json.dumps(dataclasses.asdict(report), indent=2) if options.json else render_text(report))
    if page:
        page.write_text(render_page(report), encoding="utf-8")
        print(f"Wrote {page}", file=sys.stderr)
    return int(bool(report.failure) or any(kernel.is_faulty for kernel in report.kernels))


def _target_name(name: str) -> str:
    try:
        return get_target(name).name
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def explain(script: str, arguments: Sequence[str], targets: Sequence[str]) -> Report:
    collector, failure = Collector(targets), None
    try:
        with observe_launches(collector.see):
            run_script(script, arguments)
    except SystemExit as stop:
        failure = f"it exited with {stop.code}" if stop.code else None
    except Exception as error:
        traceback.print_exc()
        failure = "".join(traceback.format_exception_only(error)).strip()
    return Report(script, collector.entries(), failure)
