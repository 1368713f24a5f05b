"""Reports a kernel's registers and spills, and the assembler's warnings, with no device."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tle_codegen.compat.gpu_worker import Output

_REGISTERS = re.compile(r"Used (\d+) registers")
_SPILLS = re.compile(r"(\d+) bytes spill stores")
_WARNING = re.compile(
    r"^ptxas\S* (?:warning\s*: |info\s*: (?=\(C\d+\)))(?:\(C\d+\) )?(.*?)(?: (?:in|for) (?:the )?function '.*')?$", re.M
)


def resource_remarks(output: Output) -> Iterator[str]:
    log = output.files["log"].decode()
    if not (used := _REGISTERS.search(log)):
        return
    roles = " before the roles share them out" if b"setmaxnreg" in output.files["ptx"] else ""
    spilled = sum(map(int, _SPILLS.findall(log)))
    yield f"a thread has {used[1]} registers{roles}; it spills {f'{spilled:,} bytes' if spilled else 'nothing'}"
    yield from (f"ptxas warns: {warning}" for warning in dict.fromkeys(_WARNING.findall(log)))
