"""Holds a kernel to the number formats that its GPU has."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.compat.gpu import stock_options
from tle_codegen.errors import CompileError
from tle_codegen.gpu.architecture import Architecture
from tle_codegen.gpu.context import GpuContext

_FP8_NAMES: dict[ir.ElementType, str] = {type: type.triton_name for type in ir.types.FLOAT8S}


def fit_types(function: ir.Function, context: GpuContext) -> ir.Function:
    return _Fitter(context.architecture).run(function)


class _Fitter(ir.Rewriter):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.options = stock_options(architecture.stock, {})

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name in ("tt.fp_to_fp", "tt.dot"):
            self._check_formats(op)
        return [self._dot(op)] if op.name == "tt.dot" else super().rewrite(op)

    def _check_formats(self, op: ir.Operation) -> None:
        supported = self.options["supported_fp8_dtypes"]
        for value in op.operands + op.results:
            if (name := _FP8_NAMES.get(value.element)) and name not in supported:
                usable = " and ".join(other for other in _FP8_NAMES.values() if other in supported)
                raise CompileError(f"{self.architecture} cannot compute with {name}; it has {usable}", op.location)

    def _dot(self, op: ir.Operation) -> ir.Value:
        """A format or a precision that the matrix cores lack gives way to an exact one."""
        *factors, accumulator = self.mapped(op.operands)
        if any(
            _FP8_NAMES.get(factor.element) in self.options["deprecated_fp8_dot_operand_dtypes"] for factor in factors
        ):
            factors = [self.value("tt.fp_to_fp", [factor], ir.TensorType(factor.shape, ir.F16)) for factor in factors]
        new = self.clone(op, [*factors, accumulator])
        if new.attrs["precision"] not in self.options["allowed_dot_input_precisions"]:
            new.attrs["precision"] = "ieee"
        return new.result
