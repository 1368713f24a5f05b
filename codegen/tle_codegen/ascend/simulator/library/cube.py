"""The cube core's routines.

Matrices in L1 and L0C are fractal: cut into strips of columns 32 bytes wide (16 elements in L0C), each strip stored
row by row. A memref of one has the shape strips x row groups x rows in a group x strip width.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..faults import Fault, Unknown, require
from ..machine import Core
from ..memory import Memref, round_up
from .registry import TYPE, routine
from .transfers import atomic_mode

_NO_EVENT = -1
_L0_OPERAND_BYTES = 64 * 1024
_FRACTAL_ROWS = 16
_RELU = 1


def _strips(matrix: Memref, pitch: int, rows: int, columns: int) -> Memref:
    """The strips that hold the first rows and columns, if each strip has ``pitch`` rows."""
    width = matrix.sizes[3]
    return matrix.laid_out([rows, -(-columns // width), width], [width, pitch * width, 1])


def _shape(matrix: Memref) -> tuple[int, int]:
    return matrix.sizes[1] * matrix.sizes[2], matrix.sizes[0] * matrix.sizes[3]


def _pitch_from_strides(matrix: Memref) -> int:
    return matrix.strides[0] // matrix.strides[2]


def _read_matrix(core: Core, matrix: Memref, pitch: int, rows: int, columns: int) -> np.ndarray:
    return core.read(_strips(matrix, pitch, rows, columns)).reshape(rows, -1)[:, :columns]


def _write_matrix(core: Core, matrix: Memref, pitch: int, values: np.ndarray) -> None:
    """The last strip is filled up with zeros."""
    strips = _strips(matrix, pitch, *values.shape)
    padded = np.zeros((len(values), strips.sizes[1] * strips.sizes[2]), values.dtype)
    padded[:, : values.shape[1]] = values
    core.write(strips, padded.reshape(strips.sizes))


def _require_rows(matrix: Memref) -> None:
    (rows, columns), (row_stride, column_stride) = matrix.sizes, matrix.strides
    require(
        (columns == 1 or column_stride == 1) and (rows == 1 or row_stride >= 0),
        f"contiguous, ascending rows in a matrix that the cube core loads or stores, not the strides {matrix.strides}",
    )


@routine(rf"nd2nz_(?P<bias>forbias_)?{TYPE}", pipe="MTE2")
def _load_matrix(core: Core, source: Memref, target: Memref, bias: str | None) -> None:
    if 0 not in source.sizes:
        _require_rows(source)
        target = target.laid_out([*target.sizes[:3], target.block_elements], target.strides).as_bits()
        _write_matrix(core, target, 1 if bias else _pitch_from_strides(target), core.read(source.as_bits()))


@routine(rf"load_gm_to_cbuf_1d_{TYPE}", pipe="MTE2")
def _load_vector(core: Core, source: Memref, target: Memref, pad_mode: int) -> None:
    core.write(target.as_bits(), core.read(source.as_bits()))


@routine(rf"set_l1_2d_{TYPE}", pipe="MTE2")
def _fill(core: Core, value: Any, target: Memref) -> None:
    core.write(target.laid_out([round_up(target.sizes[0], target.block_elements)], [1]), value)


def _read_operand(core: Core, matrix: Memref, rows: int, columns: int, transposed: bool) -> np.ndarray:
    """Floats are multiplied as float32. Integers fit float64 exactly, which NumPy multiplies far faster."""
    pitch, width = _shape(matrix)
    rows, columns = (columns, rows) if transposed else (rows, columns)
    values = _read_matrix(core, matrix, pitch, min(rows, pitch), min(columns, width))
    return (values.T if transposed else values).astype(np.float32 if matrix.element.is_float else np.float64)


@routine(
    rf"mma_tile_(?P<biased>with_{TYPE}_bias_)?{TYPE}_to_{TYPE}(?P<flip_a>_ta)?(?P<flip_b>_tb)?(?:_hf32)?", pipe="MTE1"
)
def _multiply(
    core: Core,
    a: Memref,
    b: Memref,
    initialise: int,
    m: int,
    k: int,
    n: int,
    *rest: Any,
    biased: str | None,
    flip_a: str | None,
    flip_b: str | None,
) -> None:
    """Computes every row of the accumulator, and whole strips of it, whatever ``m`` and ``n`` are."""
    accumulator, a_loaded, b_loaded, a_free, b_free, *_ = rest[1:] if biased else rest
    for event in (a_loaded, b_loaded):
        if event != _NO_EVENT:
            core.wait_event("MTE2", "MTE1", event)
    if 0 not in (m, k, n):
        longest = max(_shape(a)[bool(flip_a)], _shape(b)[not flip_b])
        if longest * max(a.block_elements, _FRACTAL_ROWS) * a.element.bits // 8 > _L0_OPERAND_BYTES:
            raise Fault("overflow", f"one step of a matrix product with a side of {longest} does not fit L0A or L0B")
        pitch, width = _shape(accumulator)
        lhs = _read_operand(core, a, pitch, k, bool(flip_a))
        rhs = _read_operand(core, b, k, min(round_up(n, _FRACTAL_ROWS), width), bool(flip_b))
        require(lhs.shape[1] == rhs.shape[0] == k, f"both operands of a matrix product to be {k} deep")
        product = lhs @ rhs
        if biased and initialise:
            product += core.read(rest[0].laid_out([product.shape[1]], [1]))
    for event in (a_free, b_free):
        if event != _NO_EVENT:
            core.set_event("MTE1", "MTE2", event)
    if 0 not in (m, k, n):
        core.order("MTE1", "M")
        if rest[-1]:  # Unit flags hand L0C to and fro in place of events.
            core.order("FIX", "M")
        core.use_pipe("M")
        if not accumulator.element.is_float:
            product = product.astype(np.int64)
        if not initialise:
            product += _read_matrix(core, accumulator, pitch, *product.shape)
        _write_matrix(core, accumulator, pitch, product)


@routine(r"fixpipe_nz2nd_(?:float_to_(?:float|half|bfloat16_t)|int32_t_to_int32_t)_4d_to_2d(?:_gm)?", pipe="FIX")
def _store_matrix(
    core: Core, source: Memref, target: Memref, quantisation: int, activation: int, split: int, unit_flag: int
) -> None:
    if activation > _RELU or split:
        raise Unknown("a fixpipe with a leaky ReLU or split channels")
    if 0 in target.sizes:
        return
    if unit_flag:
        core.order("M", "FIX")
    _require_rows(target)
    values = _read_matrix(core, source, _pitch_from_strides(source), *target.sizes)
    if activation == _RELU:
        values = np.maximum(values, 0)
    if atomic := atomic_mode(core):
        core.update(target, atomic, values)
    else:
        core.write(target, values)
