"""The string constants that printing and assertions take. A pointer to one is simulated as the string itself."""

from __future__ import annotations

from tle_codegen.mlir_text import Op

from ..program import Step, decodes


def inline_strings(module: Op) -> None:
    """Gives each op that takes the address of a string that string, so that it can be decoded by itself."""
    strings = {op.attributes["sym_name"]: op for op in module.body.ops if op.name == "llvm.mlir.global"}
    for op in module.walk():
        if op.name == "llvm.mlir.addressof":
            op.attributes["value"] = strings[op.attributes["global_name"].name].attributes["value"]


@decodes("llvm.mlir.addressof")
def _address_of(op: Op) -> Step:
    return Step(lambda: op.attributes["value"])


@decodes("llvm.getelementptr")
def _first_character(op: Op) -> Step:
    return Step(lambda string, *zeros: string)
