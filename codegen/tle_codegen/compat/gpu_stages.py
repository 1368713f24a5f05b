"""What the worker adds to the stages of Triton's back ends."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any
from unittest import mock

from triton import knobs
from triton._C.libtriton import amd, ir, nvidia, passes

#: Marks a gather that moves no element. It is only there to hold a layout, and is right but slow if it stays.
IDENTITY = "tle.identity"
_REPORT = re.compile(r"ptxas\S* (info|warning) |\s*\d+ bytes stack frame|\s*$")


def drop_identities(module: Any) -> Any:
    gathers: list[Any] = []
    module.walk(lambda op: gathers.append(op) if op.get_bool_attr(IDENTITY) else None)
    for gather in gathers:
        tensor, result = gather.get_operand(0), gather.get_result(0)
        if str(tensor.get_type()) == str(result.get_type()):
            result.replace_all_uses_with(tensor)
    if gathers:
        manager = ir.pass_manager(module.context)
        passes.common.add_canonicalizer(manager)
        manager.run(module, "drop_identities")
    return module


class _Allocated(BaseException):
    """Ends a compile once shared memory is allocated."""


def shared_bytes(backend: str, compile: Callable[[], Any], module: Callable[[], Any]) -> int:
    """The shared memory that a kernel needs, found without the slow stages that generate its code."""

    def stop(manager: Any, *arguments: Any, **keywords: Any) -> None:
        manager.run(module(), "allocate")
        raise _Allocated

    try:
        with mock.patch.object((nvidia if backend == "cuda" else amd).passes.ttgpuir, "add_to_llvmir", stop):
            return int(compile().metadata.shared)  # It ends only if Triton's cache has the kernel.
    except _Allocated:
        return int(module().get_int_attr("ttg.shared"))


def scratch_places(module: Any) -> list[tuple[str, int, int]]:
    """The file, the line and the offset in shared memory of each op that has been given some."""
    text = str(module)
    aliases = dict(re.findall(r"^(#loc\d*) = (.*)", text, re.M))
    places = []
    for offset, location in re.findall(r"allocation\.offset = (\d+).* loc\((.*)\)$", text, re.M):
        while alias := re.search(r"#loc\d*", location):
            location = aliases[alias[0]]
        if place := re.search(r'"(.+?)":(\d+):', location):
            places.append((place[1], int(place[2]), int(offset)))
    return places


def with_assembler_log(compile: Callable[[], Any]) -> tuple[Any, str]:
    """What ``compile`` returns, and what ``ptxas`` says, which Triton can only print."""
    is_wanted, log = knobs.nvidia.dump_ptxas_log, io.StringIO()
    try:
        with knobs.nvidia.scope(), redirect_stdout(log):
            knobs.nvidia.dump_ptxas_log = True
            return compile(), log.getvalue()
    finally:
        lines = log.getvalue().splitlines(keepends=True)
        sys.stdout.writelines(line for line in lines if is_wanted or not _REPORT.match(line))
