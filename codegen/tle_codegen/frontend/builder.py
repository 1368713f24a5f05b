"""Our stand-in for Triton's MLIR builder. Triton's semantic layer calls these methods by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tle_codegen import ir
from tle_codegen.compat.language import unwrap
from tle_codegen.frontend.emulated import poll
from tle_codegen.frontend.pending_ir import PendingOp
from tle_codegen.frontend.portable_ptx import arithmetic_of
from tle_codegen.frontend.structure_builder import StructureBuilder
from tle_codegen.ir import Type, Value

_TYPES = {
    **{f"int{type.bits}": type for type in (ir.I1, ir.I8, ir.I16, ir.I32, ir.I64)},
    **{f"uint{type.bits}": type for type in (ir.I8, ir.I16, ir.I32, ir.I64)},
    **{"half": ir.F16, "float": ir.F32, "double": ir.F64},
    **{type.triton_name: type for type in ir.types.FLOATS},
    "fp8e4b15": ir.I8,
}
FP8_TYPES = tuple(name for name in _TYPES if name.startswith("fp8"))

#: ``create_NAME(*operands)``, where the result has the first operand's type.
_SAME_TYPE = {
    **{name: f"arith.{name}i" for name in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{f"f{name}": f"arith.{name}f" for name in ("add", "sub", "mul", "div", "rem", "neg")},
    **{f"{sign}{name}": f"arith.{name}{sign}i" for name in ("div", "rem") for sign in "su"},
    **{side + how: f"arith.{side}{how}" for side in ("max", "min") for how in ("si", "ui", "numf", "imumf")},
    **{name: f"math.{name}" for name in ("exp", "exp2", "log", "log2", "sin", "cos", "sqrt", "rsqrt", "erf")},
    **{"floor": "math.floor", "ceil": "math.ceil", "fma": "math.fma", "fabs": "math.absf", "iabs": "math.absi"},
    **{"lshr": "arith.shrui", "ashr": "arith.shrsi", "approx_divf": "arith.divf", "umulhi": "tt.mulhiui"},
    **{name: f"tt.{name}" for name in ("precise_divf", "precise_sqrt", "addptr")},
}
#: ``create_NAME(value, type)``.
_CASTS = {
    **{"fp_ext": "arith.extf", "si_to_fp": "arith.sitofp", "ui_to_fp": "arith.uitofp"},
    **{"fp_to_si": "arith.fptosi", "fp_to_ui": "arith.fptoui"},
    **{name: f"tt.{name}" for name in ("bitcast", "ptr_to_int", "int_to_ptr")},
}


def _word(option: Any) -> str:
    """One of Triton's enumerators, or a string, as the lower-case word that TLE IR uses."""
    word: str = getattr(option, "name", option).lower()
    return word.replace("acquire_release", "acq_rel").replace("system", "sys")


def cache_attrs(cache: Any, evict: Any) -> dict[str, str]:
    words = {"cache": _word(cache), "evict": _word(evict)}
    return {key: word for key, word in words.items() if word not in ("none", "normal", "evict_normal")}


def _policy(policy: Sequence[Any]) -> dict[str, str]:
    """Triton 3.9 passes what ``get_cache_policy`` made; earlier versions pass its two parts."""
    return policy[0] if len(policy) == 1 else cache_attrs(*policy)


def _is_zero(value: Value) -> bool:
    cast = value.defined_by("arith.extsi", "arith.extui")
    return ir.constant_of(cast.operands[0] if cast else value) == 0


def _present(*values: Value | None) -> list[Value]:
    return [value for value in values if value is not None]


class TritonBuilder(StructureBuilder):
    #: What the target and the launch say. Triton's code generator sets it.
    options: Any

    def __getattr__(self, method: str) -> Callable[..., Any]:
        """The methods that come in families."""
        verb, _, name = method.partition("_")
        if verb == "get" and name.removesuffix("_ty") in _TYPES:
            type = _TYPES[name.removesuffix("_ty")]
            return (lambda: type) if name.endswith("_ty") else partial(self._number, type)
        if verb == "create" and name in _SAME_TYPE:
            return lambda *operands: self.value(_SAME_TYPE[name], operands, operands[0].type)
        if verb == "create" and name in _CASTS:
            return lambda value, type: self.value(_CASTS[name], [value], type)
        if verb == "create" and name[:4] in ("icmp", "fcmp"):
            return partial(self.compare, name[4:].lower())
        raise AttributeError(f"TLE does not support Triton's operation {method.removeprefix('create_')!r}")

    # Types and constants

    def _number(self, type: Type, number: Any) -> Value:
        try:
            return self.constant(unwrap(number), type)
        except (TypeError, ValueError, OverflowError):
            raise TypeError(f"expected a number that {type} can hold, not {number}") from None

    def get_block_ty(self, element: ir.ElementType, shape: Sequence[int]) -> Type:
        return ir.shaped(unwrap(shape), element)

    def get_ptr_ty(self, pointee: ir.ElementType, address_space: object) -> ir.PointerType:
        return ir.PointerType(pointee)

    def get_null_value(self, type: Type) -> Value:
        return self.constant(0, type)

    def get_all_ones_value(self, type: Type) -> Value:
        return self.constant(-1, type)

    create_poison = StructureBuilder.poison

    def create_get_program_id(self, axis: int) -> Value:
        return self.value("tt.get_program_id", [], ir.I32, axis=unwrap(axis))

    def create_get_num_programs(self, axis: int) -> Value:
        return self.value("tt.get_num_programs", [], ir.I32, axis=unwrap(axis))

    # Elementwise

    def create_int_cast(self, value: Value, type: Type, signed: bool) -> Value:
        element = ir.element_of(type)
        assert isinstance(element, ir.ScalarType)
        return self.int_cast(value, element, signed)

    def create_fp_trunc(self, value: Value, type: Type) -> Value:
        if ir.element_of(type).bits == 8:
            return self.create_fp_to_fp(value, type, "rtne")
        return self.value("arith.truncf", [value], type)

    def create_fp_to_fp(self, value: Value, type: Type, rounding: Any) -> Value:
        if value.element.bits == ir.element_of(type).bits == 16:
            widened = self.value("arith.extf", [value], ir.shaped(value.shape, ir.F32))
            return self.value("arith.truncf", [widened], type)
        return self.value("tt.fp_to_fp", [value], type, rounding=None if rounding is None else _word(rounding))

    create_select = StructureBuilder.select

    def create_clampf(self, value: Value, low: Value, high: Value, propagate_nan: Any) -> Value:
        return self.value("tt.clampf", [value, low, high], value.type, propagate_nan=_word(propagate_nan) == "all")

    def create_extern_elementwise(
        self, libname: str, libpath: str, symbol: str, args: Sequence[Value], type: Type, pure: bool
    ) -> Value:
        names = {"symbol": symbol, "libname": unwrap(libname), "libpath": unwrap(libpath)}
        return self.value("tt.extern_elementwise", args, type, **names, pure=bool(pure))

    def create_inline_asm(
        self, asm: str, constraints: str, args: Sequence[Value], types: Sequence[Type], pure: bool, pack: int
    ) -> ir.Operation:
        if not self.options.runs_ptx and (plain := arithmetic_of(self, asm, args, types, pack)):
            return plain
        return self.op("tt.elementwise_inline_asm", args, types, asm=asm, constraints=constraints, pure=pure, pack=pack)

    def create_map_elementwise(self, inputs: Sequence[Value], types: Sequence[Type], pack: int) -> PendingOp:
        return self.op("tt.map_elementwise", inputs, types, pack=unwrap(pack)).with_regions(1)

    # Shapes

    def create_splat(self, type: Type, scalar: Value) -> Value:
        return self.splat(scalar, ir.shape_of(type))

    def create_unsplat(self, tensor: Value) -> Value:
        return self.value("tt.unsplat", [tensor], tensor.element)

    def create_expand_dims(self, tensor: Value, axis: int) -> Value:
        return self.expand_dims(tensor, unwrap(axis))

    def create_broadcast(self, tensor: Value, shape: Sequence[int]) -> Value:
        return self.broadcast(tensor, unwrap(shape))

    def create_reshape(self, tensor: Value, shape: Sequence[int], can_reorder: bool) -> Value:
        return self.reshape(tensor, unwrap(shape)) if tensor.shape else self.splat(tensor, unwrap(shape))

    def create_trans(self, tensor: Value, order: Sequence[int]) -> Value:
        return self.trans(tensor, unwrap(order))

    def create_cat(self, left: Value, right: Value) -> Value:
        return self.value("tt.cat", [left, right], ir.shaped([left.shape[0] + right.shape[0]], left.element))

    def create_join(self, left: Value, right: Value) -> Value:
        if left.type != right.type:
            raise TypeError(f"tl.join needs two tensors of one dtype, not {left.element} and {right.element}")
        return self.value("tt.join", [left, right], ir.shaped([*left.shape, 2], left.element))

    def create_split(self, tensor: Value) -> list[Value]:
        return self.op("tt.split", [tensor], [ir.shaped(tensor.shape[:-1], tensor.element)] * 2).results

    # Memory

    get_cache_policy = staticmethod(cache_attrs)

    def create_load(self, pointers: Value, *flags: Any) -> Value:
        return self.create_masked_load(pointers, None, None, *flags)

    def create_masked_load(self, pointers: Value, mask: Value | None, other: Value | None, *flags: Any) -> Value:
        if mask is not None and mask.element != ir.I1:
            raise TypeError(f"a mask must be boolean, not {mask.element}; compare it with zero")
        *policy, volatile = flags
        attrs: dict[str, Any] = _policy(policy) | ({"volatile": True} if volatile else {})
        type = ir.shaped(pointers.shape, ir.pointee_of(pointers.type))
        return self.value("tt.load", _present(pointers, mask, other), type, **attrs)

    def create_store(self, pointers: Value, value: Value, *policy: Any) -> None:
        self.op("tt.store", [pointers, value], **_policy(policy))

    def create_masked_store(self, pointers: Value, value: Value, mask: Value, *policy: Any) -> None:
        self.op("tt.store", [pointers, value, mask], **_policy(policy))

    def create_memdesc_subslice(self, sizes: Sequence[int], buffer: Value, offsets: Sequence[int]) -> Value:
        """FlagTree has no builtin for a view, so kernels written for it call this."""
        return self.subview(buffer, [self.constant(offset) for offset in offsets], sizes)

    def create_atomic_rmw(self, kind: Any, pointers: Value, value: Value, mask: Value, sem: Any, scope: Any) -> Value:
        attrs = {"kind": _word(kind), "sem": _word(sem), "scope": _word(scope)}
        return self.value("tt.atomic_rmw", [pointers, value, mask], value.type, **attrs)

    def create_atomic_cas(self, pointers: Value, expected: Value, value: Value, sem: Any, scope: Any) -> Value:
        return self.value("tt.atomic_cas", [pointers, expected, value], value.type, sem=_word(sem), scope=_word(scope))

    def create_atomic_load(self, pointers: Value, mask: Value, sem: Any, scope: Any) -> Value:
        type = ir.shaped(pointers.shape, ir.pointee_of(pointers.type))
        return self.value("tt.atomic_load", [pointers, mask], type, sem=_word(sem), scope=_word(scope))

    def create_atomic_store(self, pointers: Value, value: Value, mask: Value, sem: Any, scope: Any) -> None:
        self.op("tt.atomic_store", [pointers, value, mask], sem=_word(sem), scope=_word(scope))

    def create_atomic_poll(self, pointers: Value, expected: Value, timeout: object, sem: Any, scope: Any) -> Value:
        timed = isinstance(timeout, Value)
        if isinstance(timeout, Value) and not _is_zero(timeout):
            raise NotImplementedError("tl.atomic_poll has no clock here: `timeout_ns` must be None, or 0 to look once")
        return poll(self, pointers, expected, once=timed, sem=_word(sem), scope=_word(scope))

    # Whole tensors

    def create_dot(self, left: Value, right: Value, accumulator: Value, precision: Any, max_imprecise: int) -> Value:
        attrs = {"precision": _word(precision), "max_imprecise": unwrap(max_imprecise)}
        return self.value("tt.dot", [left, right, accumulator], accumulator.type, **attrs)

    def create_dot_scaled(
        self,
        left: Value,
        left_scale: Value | None,
        left_format: Any,
        right: Value,
        right_scale: Value | None,
        right_format: Any,
        fast_math: bool,
        left_k_pack: bool,
        right_k_pack: bool,
        accumulator: Value,
    ) -> Value:
        return self.value(
            "tt.dot_scaled",
            _present(left, right, accumulator, left_scale, right_scale),
            accumulator.type,
            left_scaled=left_scale is not None,
            right_scaled=right_scale is not None,
            left_format=_word(left_format),
            right_format=_word(right_format),
            fast_math=bool(fast_math),
            left_k_pack=bool(left_k_pack),
            right_k_pack=bool(right_k_pack),
        )

    def create_reduce(self, inputs: Sequence[Value], axis: int) -> PendingOp:
        types = [ir.shaped(tensor.shape[:axis] + tensor.shape[axis + 1 :], tensor.element) for tensor in inputs]
        return self.op("tt.reduce", inputs, types, axis=axis).with_regions(1)

    def create_scan(self, inputs: Sequence[Value], axis: int, reverse: bool) -> PendingOp:
        types = [tensor.type for tensor in inputs]
        return self.op("tt.scan", inputs, types, axis=axis, reverse=bool(reverse)).with_regions(1)

    def create_gather(self, tensor: Value, indices: Value, axis: int) -> Value:
        return self.value("tt.gather", [tensor, indices], ir.shaped(indices.shape, tensor.element), axis=axis)

    def create_histogram(self, values: Value, bins: int, mask: Value | None) -> Value:
        return self.value("tt.histogram", _present(values, mask), ir.shaped([unwrap(bins)], ir.I32))

    # Debugging and ordering

    def create_print(self, prefix: str, hex: bool, values: Sequence[Value], signed: Sequence[bool]) -> None:
        self.op("tt.print", values, prefix=prefix, hex=bool(hex), signed=tuple(map(bool, signed)))

    def create_assert(self, condition: Value, message: str) -> None:
        self.op("tt.assert", [condition], message=unwrap(message))

    def create_assume(self, condition: Value) -> None:
        self.op("tt.assume", [condition])

    def create_barrier(self) -> None:
        self.op("tt.barrier")

    def create_grid_dependency_wait(self) -> None:
        self.op("tt.grid_dependency_wait")

    def create_grid_dependency_launch_dependents(self) -> None:
        self.op("tt.grid_dependency_launch_dependents")
