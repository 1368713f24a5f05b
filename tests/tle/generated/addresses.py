"""Text for integers, masks, windows and tensors of pointers."""

import math

from .case import INDEX_LIMIT


def integer(context):
    """A small run-time integer that is not negative."""
    first, second = context.random.choices(context.integers, k=2)
    return context.random.choice([first, first, f"({first} + {second})", f"({first} * 3 + 1)"])


def offset(context, largest):
    if largest == 0 or context.chance(0.4):
        return str(context.random.choice([0, largest, context.random.randint(0, largest)]))
    return f"{integer(context)} % {largest + 1}"


def extent(context, size):
    """How much of a dimension to take. At run time it may be negative, or too large."""
    choices = [str(size), str(context.random.randint(1, size)), "m", f"m - pid * {size}", f"{size + 3} - n - pid"]
    return context.random.choice([*choices, f"n + {integer(context)}"])


def extents(context, shape):
    return [extent(context, size) for size in shape]


def condition(context):
    relation = context.random.choice(["% 2 == 0", "% 3 != 1", "< n", "> 2", "== 0"])
    return f"{integer(context)} {relation}"


def listed(items):
    return f"[{', '.join(map(str, items))}]"


def along(vector, axis, rank):
    return vector if rank == 1 else vector + listed(":" if other == axis else "None" for other in range(rank))


def indices(shape, axis):
    return along(f"tl.arange(0, {shape[axis]})", axis, len(shape))


def box_mask(shape, limits):
    return " & ".join(f"({indices(shape, axis)} < {limit})" for axis, limit in enumerate(limits))


def mask(context, shape):
    """A mask that broadcasts to the shape."""
    axis = context.random.randrange(len(shape))
    index = indices(shape, axis)
    choices = [
        box_mask(shape, extents(context, shape)),
        f"({index} < {extent(context, shape[axis])})",
        f"({index} >= {integer(context)} % 4)",
        f"({index} % 3 != 1)",
        f"({indices(shape, 0)} <= {indices(shape, len(shape) - 1)} + n - 3)",
        f"tl.load(flags + {integer(context)} + {index})",
    ]
    first, second = context.random.choices(choices, [4, 3, 1, 1, 1, 1], k=2)
    return first if context.chance(0.8) else f"({first} {context.random.choice('&|')} {second})"


def window(context, whole, sizes):
    """The offsets, sizes and strides of a part of ``whole``."""
    strides = [2 if 2 * size - 1 <= total and context.chance(0.25) else 1 for total, size in zip(whole, sizes)]
    offsets = [offset(context, total - 1 - (size - 1) * step) for total, size, step in zip(whole, sizes, strides)]
    return ", ".join(map(listed, (offsets, sizes, strides)))


def smaller(context, shape):
    return tuple(context.random.choice([size, size, 1, (size + 1) // 2, min(size, context.size())]) for size in shape)


def contains(whole, shape):
    return len(whole) == len(shape) and all(total >= size for total, size in zip(whole, shape))


def layout(context, shape):
    """Offsets at which no two lanes meet, and how many elements they span."""
    axes = list(range(len(shape)))
    if context.chance(0.85):
        axes.reverse()
    terms, stride = {}, context.random.choices([1, 2], [9, 1])[0]
    for axis in axes:
        terms[axis] = indices(shape, axis) + (f" * {stride}" if stride > 1 else "")
        stride = stride * shape[axis] + context.random.choice([0, 0, 0, 1, 5])
    return " + ".join(terms[axis] for axis in sorted(terms)), stride


def rows(base, shape, padding=0):
    return f"{base} + {indices(shape, 0)} * {shape[1] + padding} + {indices(shape, 1)}"


def input_pointers(context, shape, dtype):
    carried = context.find("pointers", shape=shape, dtype=dtype)
    if carried and context.chance(0.7):
        return carried.name
    base = f"in_{dtype} + {integer(context)} * {context.random.choice([1, 8, shape[-1]])}"
    offsets, _ = layout(context, shape)
    choices = [
        offsets,
        f"({offsets}) % m",
        f"({math.prod(shape) * 3 + 300} - ({offsets}))",
        _gathered(context, shape)[0],
    ]
    return f"{base} + {context.random.choices(choices, [12, 1, 1, 2])[0]}"


def gathered_pointers(context, shape, dtype):
    """Rows chosen by indices from memory, and the mask of those whose index is not -1."""
    offsets, chosen = _gathered(context, shape, shift="")
    return f"in_{dtype} + {offsets}", f"{chosen} >= 0"


def _gathered(context, shape, shift=" + 1"):
    start = f"{integer(context)} % {INDEX_LIMIT}"
    chosen = along(f"(tl.load(index + {start} + tl.arange(0, {shape[0]})){shift})", 0, len(shape))
    terms = [f"{indices(shape, axis)} * {math.prod(shape[axis + 1 :])}" for axis in range(1, len(shape))]
    return " + ".join([f"{chosen} * {math.prod(shape[1:]) + context.random.choice([0, 3])}", *terms]), chosen


def output_pointers(context, shape, dtype, shared=False):
    offsets, span = layout(context, shape)
    return f"out_{dtype} + {context.reserve(span, shared)} + {offsets}"


def block_pointer(context, shape, dtype, whole):
    strides = [math.prod(size + 2 for size in shape[axis + 1 :]) for axis in range(len(shape))]
    parts = (whole, strides, [offset(context, 3) for _ in shape], shape, reversed(range(len(shape))))
    return f"tl.make_block_ptr(in_{dtype}, {', '.join(map(listed, parts))})"
