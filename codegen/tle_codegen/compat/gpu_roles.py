"""Lets roles of different sizes through Triton, which gives every tensor of a module a layout for the same warps.

The printer marks each role whose size is not the module's. Here that role gets its layouts as a kernel of its own, and
is put back. Triton leaves tensors that have a layout alone, and its later passes ask each role for its size.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from triton._C.libtriton import ir, passes
from triton.backends.compiler import GPUTarget, Language
from triton.compiler import make_backend

ROLE_START, ROLE_END = "// role of warps:", "// end of role"
_ROLE = re.compile(rf"{ROLE_START} (\d+)\n\s*(?:\^bb0\((.*?)\):\n)?(.*?)\s*{ROLE_END}", re.S)
_KERNEL = re.compile(
    r"(.*)^module .*?^  tt\.func public @role\(([^\n]*)\)[^\n]*\{\n(.*)^  \}.*?^\}[^\n]*(.*)", re.S | re.M
)
#: A string, a value, or an alias of a layout or a location.
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|%[\w$.-]+|#[a-z]\w*\b(?!\.)')


def lay_out_roles(text: str, target: GPUTarget, options: Any, parse: Callable[[str], Any]) -> str:
    """The module's text, in which the marked roles have their layouts."""
    aliases: list[str] = []

    def lay_out(role: re.Match[str]) -> str:
        warps, body = int(role[1]), role[3].replace('"ttg.warp_return"', '"tt.return"')
        attributes = re.sub(r'(?<="ttg.num-warps" = )\d+', role[1], text.partition("\n")[0])
        module = _converted(parse(f"{attributes}\ntt.func public @role({role[2] or ''}) {{\n{body}\n}}}}"), warps)
        parts = _KERNEL.match(_renamed(str(module), f"role{len(aliases)}_"))
        assert parts
        aliases.append(parts[1] + parts[4])
        return f"^bb0({parts[2]}):\n" + re.sub(r"(?m)^    tt\.return", "    ttg.warp_return", parts[3])

    def _converted(module: Any, warps: int) -> Any:
        stages: dict[str, Any] = {}
        make_backend(target).add_stages(stages, options, Language.TRITON)
        stages["ttir"](module, {})
        manager = ir.pass_manager(module.context)
        passes.ttir.add_convert_to_ttgpuir(manager, f"{target.backend}:{target.arch}", warps, target.warp_size, 1)
        manager.run(module, "lay_out_role")
        return module

    laid_out = _ROLE.sub(lay_out, text)
    return "\n".join([*aliases, laid_out])


def _renamed(text: str, prefix: str) -> str:
    return _TOKEN.sub(lambda token: token[0] if token[0][0] == '"' else token[0][0] + prefix + token[0][1:], text)
