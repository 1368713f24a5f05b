"""Two traces that faults of ``ptxas`` leave in machine code, which can be found with no GPU."""

import re
import subprocess
import tempfile
from itertools import takewhile

import triton

_INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]+)\*/\s+(@\S+ )?(\S+) ?([^;]*);", re.MULTILINE)
_WRITERS = ("U", "R2UR", "S2UR", "REDUX", "VOTEU")


def sass_of(compiled):
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(compiled._artifact.binary)
        return subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-sass", file.name], text=True)


def innermost_loops(sass, pattern):
    """The text of each smallest loop that holds such an instruction. Only a guarded branch back closes a loop."""
    lines = {int(found[1], 16): found for found in _INSTRUCTION.finditer(sass)}
    branches = {at: found for at, found in lines.items() if found[2] and found[3].startswith("BRA")}
    spans = [(int(found[4].split()[-1], 16), at) for at, found in branches.items()]
    loops = ["".join(found[0] for at, found in lines.items() if start <= at <= end) for start, end in spans]
    loops = [loop for loop in loops if re.search(pattern, loop)]
    return [loop for loop in loops if not any(other != loop and other in loop for other in loops)]


def check(compiled):
    sass = sass_of(compiled)
    faults = _dropped_products(sass) + _sums_of_unwritten_registers(sass)
    assert not faults, f"the assembler made wrong code: {faults}"


def _dropped_products(sass):
    """An empty product stands where the assembler has removed every ``wgmma`` of a group."""
    return re.findall(r"HGMMA\S+ RZ, gdesc\[URZ\].*;", sass)


def _sums_of_unwritten_registers(sass):
    """The sums that read a uniform register which nothing has written on the way to them."""
    instructions = _INSTRUCTION.findall(sass)
    positions = {int(address, 16): position for position, (address, *_) in enumerate(instructions)}
    found, seen, paths = [], set(), [(0, frozenset())]
    while paths:
        position, written = paths.pop()
        while position < len(instructions) and position not in seen:
            seen.add(position)
            _, guard, name, operands = instructions[position]
            result, _, sources = operands.partition(",")
            if name.startswith("UIADD3") and not {int(n) for n in re.findall(r"UR(\d+)", sources)} <= written:
                found.append(f"{name} {operands}")
            if name.startswith(_WRITERS) and (first := re.match(r"UR(\d+)", result) or re.match(r" UR(\d+)", sources)):
                written |= {int(first[1]), int(first[1]) + (".64" in name or ".WIDE" in name)}
            if name.startswith("CALL"):  # A routine, such as a 64-bit division, leaves its result in registers.
                routine = takewhile(
                    lambda line: not line[2].startswith("RET"), instructions[positions[int(operands, 16)] :]
                )
                written |= {int(number) for *_, text in routine for number in re.findall(r"^UR(\d+)", text)}
            if name.startswith("BRA"):
                paths.append((positions[int(operands.split()[-1], 16)], written))
            if name in ("BRA", "EXIT") and not guard and "," not in operands:
                break
            position += 1
    return found
