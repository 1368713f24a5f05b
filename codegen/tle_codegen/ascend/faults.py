"""The known faults of the vendor compiler, one record each.

A workaround names its record, and runs only if that is in ``AscendContext.faults``. So does a finding of the audit.
``tests/tle/ascend/fault_table.py`` has the reproducers, and writes the table in the docs.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

#: The versions of ``ascendnpu-ir`` on which the reproducers have been run.
KNOWN_VERSIONS = ("1.2.0",)


class Record(NamedTuple):
    symptom: str
    workaround: str
    #: What the audit says when it finds the fault in the vendor compiler's output.
    finding: str = ""
    #: Why no test shows the fault.
    unshown: str = ""
    versions: tuple[str, ...] = ("1.2.0",)


_NOT_SEEN = "the kernels tried are right without the workaround, so the fault may no longer be real"
_NO_CACHE = "the simulator has no scalar cache, so this needs an NPU"


# fmt: off
class Fault(Enum):
    BUFFER_DATAFLOW = Record("A buffer that is written in parts, or computed and then multiplied, is wrong.",
        "Gives each write its own storage, or hides the parts in L1", "lost the sizes of this matrix product")
    PARTIAL_ROW_LOAD = Record("A load into part of a row overwrites the rest of its 32-byte blocks.",
        "Loads into fresh storage")
    UB_OPERAND = Record("An operand of `tl.dot` that a vector core has only loaded or sliced does not reach the cube.",
        "Copies it with a vector instruction", "made one core use the memory of another here")
    MASKED_OPERAND = Record("The padding of a masked operand of `tl.dot` is ignored.",
        "Hides the mask, so that the zeros are multiplied")
    OPERAND_COPIES = Record("The number of copies that is asked for an operand of `tl.dot` is ignored.",
        "Asks in a mark that survives the change of layout")
    COLUMN_STRIDE = Record("The column stride of an operand or result of `tl.dot` is ignored.", "Goes through UB")
    NEGATIVE_ROW_STRIDE = Record("The cube is given a negative row stride, which it cannot use.", "Goes through UB")
    FOLDED_RESULT = Record("A slice or cast of a product is folded into the move out of L0C, which cannot do it.",
        "Copies the product to UB first")
    DROPPED_IDENTITY = Record("`x * 1` and the like are dropped, and the cube then makes a vector core's access.",
        "Drops such ops first, or falls back to copying operands and products",
        "gives this access to the cube, although it is a vector core's")
    EMPTY_DOT_LOOP = Record("The sum of a loop around `tl.dot` is never cleared if the loop has no trips.",
        "Runs one empty trip, or selects the initial value")
    SCALAR_FOR_CUBE = Record("Both vector cores hand a scalar of their scope to the cube, in the same place.",
        "Marks the scalar as handed on")
    LOAD_BEFORE_ATOMIC = Record("A load of what an atomic then updates is taken for its result, and gets a lock.",
        "Gives the atomic a view of its own")
    CUBE_COPIES = Record("The cube gets its own copy of each UB buffer, and of the copies in and out.",
        "Puts those copies in a vector scope", unshown=_NOT_SEEN)
    WRONG_CORE = Record("Work in the scope of the wrong core is deleted.", "Serialises the scopes")
    CORE_DIVISION = Record("Some control flow cannot be divided between the cube and the vector cores.",
        "Falls back to one vector core")
    SKEWED_EFFECTS = Record("Overlapping a loop's iterations drops or reorders its syncs and global accesses.",
        "Keeps the cores in step in that loop", unshown=_NOT_SEEN)
    SKEWED_LOAD = Record("Overlapping the iterations drops the load of a `tl.dot` whose other operand is computed.",
        "Keeps the cores in step in that loop", "never loads an operand of this matrix product", _NOT_SEEN)
    SHARED_FLAG = Record("A gathered tile that feeds two products in a short loop pairs waits with the wrong sets.",
        "Keeps the cores in step in that loop, or falls back to that in all loops",
        "does not pair the sets and waits of the flag that the cores use here")
    FLAG_OVERFLOW = Record("Overlapped iterations that each send four tiles to the cube set one flag 16 times.",
        "Falls back to keeping the cores in step", "lets a flag between the cores count past 15 here")
    RACING_HALVES = Record("The two vector cores race if a loop's stores overlap, in a kernel with `tl.dot`.",
        "Ends each trip with a barrier")
    UNORDERED_POINTERS = Record("Accesses through overlapping arguments or derived pointers are not synchronised.",
        "[Adds barriers](../ascend.md#pointers-that-may-overlap)")
    PARALLEL_SCRATCH = Record("The iterations of a `hivm.parallel_loop` race for their scratch memory.",
        "Tags only loops that have none")
    SCALAR_STORE = Record("A scalar store writes back its whole cache line.", "Stores by DMA", unshown=_NO_CACHE)
    STALE_SCALAR = Record("A scalar load hits the cache although another core or pointer wrote the memory.",
        "Bypasses the cache", unshown=_NO_CACHE)
    POLLING_LOOP = Record("A `while` that only polls memory is deleted.", "Puts a barrier in it")
    WHILE_TENSORS = Record("The memory of tensors that a `while` carries cannot be planned.",
        "Carries them in buffers", unshown=_NOT_SEEN)
    PADDED_CARRY = Record("Memory is planned wrongly if a loop or branch hands on a view, or unevenly padded rows.",
        "Falls back to carrying tiles in buffers")
    SORTED_SLICE = Record("A slice that a loop or branch hands on is padded apart, which spoils a sort of it.",
        "Copies the slice, or falls back to carrying tiles in buffers",
        "sorts elements that are not adjacent, which its routine cannot do")
    LOOP_FROM_BRANCH = Record("If a loop starts from the result of a branch, each trip overwrites what it hands on.",
        "Copies the initial value", "overwrites a tile that a loop or a branch hands on, before this use of it")
    ONE_TRIP_COPIES = Record("A multi-buffered loop of one trip is dropped, but its copies are not.",
        "Asks for one copy", "never chooses between the copies of this buffer")
    PADDED_LAYOUT = Record("The padding of a column or strided row spreads to other tiles, which fail or overflow UB.",
        "Falls back to the scalar unit")
    PACKED_COLUMN = Record("A strided store reads a column that was not padded for it.",
        "Falls back to carrying tiles in buffers", "stores these elements apart without starting each at a block")
    IN_PLACE_OVERLAP = Record("`%`, an integer comparison or 64-bit arithmetic works in place into wider padding.",
        "Falls back to the scalar unit", "computes this in place, over elements that it has yet to read")
    RESHAPED_COPY = Record("A reshape of padded rows is a copy, and writes to it are lost.",
        "Falls back to the scalar unit", "reshapes a copy of this tile, and then uses both as one")
    UNALIGNED_ROWS = Record("A cast or an atomic update skips rows that start inside a block.",
        "Copies the rows first", "converts rows that do not start a block here, which its routine skips")
    UNALIGNED_INSERTION = Record("An insertion inside a block becomes a concatenation, which fails for padded rows.",
        "Inserts along an added axis")
    STRIDED_INSERTION = Record("An insertion that skips columns loses the other columns.",
        "Inserts column by column", unshown=_NOT_SEEN)
    FORWARDED_ELEMENT = Record("After one element is inserted into a tile, a read of any other gives its value.",
        "Copies the tile in between")
    OVERWRITTEN_LOAD = Record("A load that is still needed is lost when its view or its copy is changed.",
        "Copies what is changed first")
    UNDEFINED_TENSOR = Record("An undefined tensor gets no address, and insertions into it are lost.", "Uses zeros")
    PACKED_MASK = Record("An element, a slice or a reshape of a mask is read as bytes, although it is bits.",
        "Unpacks the mask")
    WIDE_SELECT = Record("`tl.where` on 64 bits reads the bits of a narrower comparison as bytes.", "Copies the mask")
    UNSIGNED_ARITHMETIC = Record("Unsigned arithmetic is refused, or done as signed.", "Rewrites it in signed terms")
    INTEGER_DIVISION = Record("`int32` is divided through `float32`.", "Divides in 64 bits, or shifts")
    CAST_CHAIN = Record("A chain of casts back to its first type is dropped, also around a loop.",
        "Copies the narrow value")
    UNSIGNED_BROADCAST = Record("A cast of a broadcast takes `uint8` for `int8`.", "Masks the widened value")
    SPLAT_ROUNDING = Record("A splat that is narrowed and widened again is not rounded.", "Copies the splat")
    BFLOAT_FROM_NARROW = Record("A broadcast of 8 or 16 bits is cast to `bfloat16` by a routine that does not exist.",
        "Casts through `float32`")
    TRANSPOSED_BYTES = Record("A cast to 8-bit integers pads the tile to 32 rows to transpose it, and overflows UB.",
        "Wraps in 32 bits, and casts from `float16`")
    BROADCAST_SUBTRACTION = Record("Subtracting a number from a broadcast loses the broadcast.", "Adds the negation")
    INACCURATE_NEAR_ZERO = Record("`tanh`, `expm1` and `log1p` lose their relative accuracy near zero.",
        "Uses formulas of its own")
    POW_LIMITS = Record("`pow` of 1 or a negative base is NaN if the exponent is not finite.", "Selects the limit")
    EMPTY_UNIT_AXIS = Record("On 950, a tile of one row crashes if its row and its columns are both cut at run time.",
        "Cuts only the columns, to none if the row is cut")
    VECTORISER = Record("On 950, the default vectoriser crashes on some kernels.", "Falls back to the older one")
# fmt: on


#: The private switch: the tests put a fault here to turn its workaround off.
switched_off: set[Fault] = set()


def faults_of(version: str) -> frozenset[Fault]:
    """The faults to work around. An unknown version may have them all."""
    present = (fault for fault in Fault if version in fault.value.versions or version not in KNOWN_VERSIONS)
    return frozenset(present) - switched_off
