"""The text of the kernel that interprets `generic_table`.

Every branch is the same for all threads of a block.
"""

from collections.abc import Sequence

from flowsim.circuit.bits import mask_of
from flowsim.methods.statevector.compile.passes import OpKind, Shape
from flowsim.methods.statevector.gpu.generic_table import (
    Cell,
    cells_of,
    most_words,
    other_targets,
)
from flowsim.methods.statevector.gpu.pass_code import (
    ONE_STATE,
    ThreadRegisters,
    enter_stage,
    kernel_text,
    load_tile,
    locate_thread,
    store_tile,
)
from flowsim.methods.statevector.tuning import NODE_REALS, PASS_NODES, PASS_TERMS, Tuning
from flowsim.records.settings import Precision

_MEMBERS = """run_pass(amplitude* __restrict__ states, word stride, word live, word tile_bits,
  const double* __restrict__ tapes, word tape_stride, const int* __restrict__ sources, word count,
  const word* __restrict__ jobs) {
const word job = blockIdx.x >> tile_bits, tile = blockIdx.x - (job << tile_bits);
const word member = jobs ? jobs[3 * job] : job;
const unsigned since = jobs ? jobs[3 * job + 1] : 0, span = jobs ? jobs[3 * job + 2] - since : ~0u;
amplitude* __restrict__ state = states + member * stride;"""
"""A job names a member, and the range of the table's records that it takes. With none, all take all."""


_MACROS = """
#define WORDS ((const unsigned*)table)
#define HOLDS(test) ((where & (test).x) == (test).y)
"""


class _Record:
    """Writes the code of a record. `at` points to the next pair of words, and `first` to a coefficient."""

    def __init__(self, lines: list[str], tuning: Tuning) -> None:
        self._lines, self._tuning, self._registers = lines, tuning, ThreadRegisters(lines, tuning)
        self._registers.given = "factor_x", "factor_y"

    def _apply(self, shape: Shape, is_guarded: bool = False) -> None:
        """If guarded, to each amplitude or pair that has its bit in `chosen`."""
        if not is_guarded:
            self._registers.apply(shape)
            self._registers.settle()
            return
        rest = (1 << self._tuning.registers) - 1 & ~mask_of(shape.targets)
        for register in (register for register in range(rest + 1) if not register & ~rest):
            self._lines.append(f"if (chosen & {1 << register}) {{")
            self._apply(shape._replace(guard=(rest, register)))
            self._lines.append("}")

    def _factor(self, registers: int | None) -> None:
        lines, own = self._lines, self._registers
        guard = registers or 0, registers or 0
        further = '_Pragma("unroll 1") for (at += 2, first += 2; tests >= 4; tests -= 2, at++, first += 2)'
        lines += [
            "unsigned tests = at->y; bool holds = HOLDS(at[1]);",
            "real factor_x = first[0], factor_y = first[1];",
            "if (tests & 1) {",
            f"{further} holds ^= HOLDS(*at);",
            "factor_x = holds ? -1 : 1;",
        ]
        self._apply(Shape("sign", (), guard), registers is None)
        lines += [
            "} else {",
            "factor_x = holds ? factor_x : 1, factor_y = holds ? factor_y : 0;",
            f"{further} {{",
            "holds = HOLDS(*at);",
        ]
        real, imaginary = own.times((own.coefficient(0), own.coefficient(1)), ("factor_x", "factor_y"))
        lines += [f"factor_x = holds ? {real} : factor_x, factor_y = holds ? {imaginary} : factor_y;", "}"]
        self._apply(Shape("phase", (), guard), registers is None)
        lines.append("}")

    def _tested(self, kind: OpKind, target: int) -> None:
        """A tile in which the test fails throughout is skipped."""
        bits = self._tuning.tile
        self._lines += [
            f"if (!((((unsigned)tile << {bits} & at[1].x) ^ at[1].y) >> {bits})) {{",
            "const bool holds = HOLDS(at[1]);",
        ]
        self._apply(Shape(kind, (target,), tested=True), is_guarded=True)
        self._lines += ["}", "at += 2;"]

    def _other(self, dense: bool) -> None:
        self._lines += ["const unsigned chosen = at->x;", "switch (chosen >> 16) {"]
        for number, targets in enumerate(other_targets(self._tuning)):
            if len(targets) == 2 and not dense:
                break
            self._lines.append(f"case {number}: {{")
            if not targets:
                self._factor(None)
            elif len(targets) == 1:
                self._tested("matrix", targets[0])
            else:
                self._apply(Shape("matrix", targets))
                self._lines.append("at += 2;")
            self._lines.append(f"first += {(0, 8, NODE_REALS)[len(targets)]}; break; }}")
        self._lines.append("default: __builtin_unreachable(); }")

    def _cell(self, cell: Cell, dense: bool) -> None:
        target = cell.registers.bit_length() - 1
        if cell.kind == "other":
            self._other(dense)
        elif cell.kind == "factor":
            self._factor(cell.registers)
        elif cell.kind == "shears":
            self._apply(Shape("shears", (target,)))
            self._lines.append("first += 2;")
        else:
            self._lines.append("const unsigned chosen = at->x;")
            self._tested("exchange", target)

    def write(self, dense: bool) -> None:
        """Cells that are mostly empty are skipped together."""
        lines, flag = self._lines, 0
        for cells in cells_of(self._tuning):
            pairs = [flag + k for k, cell in enumerate(cells) if cell.registers.bit_count() == 2]
            lines.append(f"if (flags & {(1 << len(cells)) - 1 << flag}u) {{")
            for cell in cells:
                lines += [f"if (flags & {mask_of(pairs)}u) {{"] * (flag in pairs[:1])
                lines.append(f"if (flags & {1 << flag}u) {{")
                self._cell(cell, dense)
                lines.append("}" * (1 + (flag in pairs[-1:])))
                flag += 1
            lines.append("}")


def _pointers(lines: list[str], name: str, threads: Sequence[str], registers: Sequence[str]) -> list[str]:
    """To a thread's amplitudes in the state, each one addition from an earlier one."""
    locate_thread(lines, threads)
    lines.append(f"char* {name}0 = (char*)(state + index);")
    for k in range(1, 1 << len(registers)):
        top = k.bit_length() - 1
        lines.append(f"char* {name}{k} = {name}{k ^ 1 << top} + (sizeof(amplitude) << {registers[top]});")
    return [f"(amplitude*){name}{k}" for k in range(1 << len(registers))]


def generic_text(precision: Precision, tuning: Tuning, dense: bool, batched: bool = False) -> str:
    """Without `dense` it is smaller and faster, for passes that are not.

    If `batched`, a block copies its member's coefficients from its tape to behind its tile.
    """
    tile, thread_bits = tuning.tile, tuning.tile - tuning.registers

    def mapping(start: str) -> tuple[list[str], list[str]]:
        entries = [f"{start}[{k}]" for k in range(tile)]
        return entries[:thread_bits], entries[thread_bits:]

    lines: list[str] = []
    pointers = _pointers(lines, "from", *mapping(f"(WORDS + {2 + tile})"))
    lines.append("const unsigned exists = index < live ? WORDS[1] : 0;")
    for k, pointer in enumerate(pointers):
        lines.append(
            f"held = exists & {1 << k} ? *{pointer} : make_amplitude(0, 0); x{k} = held.x; y{k} = held.y;"
        )
    if batched:
        lines += [
            f"real* coefficients = (real*)(shared_tile + {1 << tile});",
            f"for (unsigned k = thread; k < count; k += {1 << thread_bits})",
            "  coefficients[k] = tapes[member * tape_stride + sources[k]];",
            "__syncthreads();",
        ]
    lines += [
        f"unsigned address = {(3 + 3 * tile) // 2 * 2};",
        "for (unsigned stage = 0;; ) {",
        "const unsigned* places = WORDS + address;",
    ]
    threads, registers = mapping("places")
    enter_stage(lines, threads)
    lines.append("if (stage) {")
    load_tile(lines, registers)
    lines += [
        "}",
        f"const unsigned where = (unsigned)tile << {tile} | (place & 65535);",
        f"const unsigned end = places[{tile}];",
        f"for (address += {tile // 2 * 2 + 2}; address < end; ) {{",
        "const uint2* at = (const uint2*)(WORDS + address);",
        "const unsigned flags = address - since < span ? at->x : 0;"
        if batched
        else "const unsigned flags = at->x;",
        "const real* first = coefficients + (at->y & 65535);",
        "address = at++->y >> 16;",
    ]
    _Record(lines, tuning).write(dense)
    lines += ["}", "if (++stage == WORDS[0]) break;"]
    store_tile(lines, registers)
    lines.append("}")
    for k, pointer in enumerate(_pointers(lines, "to", *mapping(f"(WORDS + {2 + 2 * tile})"))):
        lines.append(f"STORE({pointer}, make_amplitude(x{k}, y{k}));")
    constants = f"__constant__ real coefficients[{NODE_REALS * PASS_NODES + 2 * PASS_TERMS}];\n" * (
        not batched
    )
    constants += f"__constant__ uint2 table[{most_words(tuning) // 2}];{_MACROS}"
    slots = [f"WORDS[{2 + k}]" for k in range(tile)]
    return kernel_text(precision, tuning, dense, constants, slots, lines, _MEMBERS if batched else ONE_STATE)
