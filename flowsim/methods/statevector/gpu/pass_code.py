"""CUDA and HIP text for passes: one kernel that interprets a table, or a kernel that spells a pass out.

A block owns a tile. Each thread holds 2^registers amplitudes, `x0, y0, x1, ...`, and stores them where it
loaded them, so a stage needs one barrier: before it loads. The host launches a large pass in slices, as a
stride loop here makes the compiler hoist addresses and coefficients into registers, and spill.
"""

from collections.abc import Sequence
from itertools import count

from flowsim.methods.statevector.compile.arithmetic import Complex, Registers
from flowsim.methods.statevector.compile.passes import Op, Pass, Shape, generic_shapes
from flowsim.methods.statevector.gpu.layout import (
    NO_CASE,
    RECORD_WORDS,
    TURNS_SHIFT,
    ThreadMapping,
    layout_of,
)
from flowsim.methods.statevector.tuning import NODE_REALS, PASS_NODES, PASS_TERMS, Tuning
from flowsim.records.settings import Precision

Numbers = Sequence[int | str]
"""Literals in a specialised kernel, and table entries in the generic one."""


_ONE_STATE = """run_pass(amplitude* __restrict__ state, word first_tile, word live) {
const word tile = first_tile + blockIdx.x;"""
_MEMBERS = """run_pass(amplitude* __restrict__ states, word stride, word live, word tile_bits,
  const double* __restrict__ tapes, word tape_stride, const int* __restrict__ sources, word count,
  const word* __restrict__ jobs) {
const word job = blockIdx.x >> tile_bits, tile = blockIdx.x - (job << tile_bits);
const word member = jobs ? jobs[3 * job] : job;
const unsigned since = jobs ? jobs[3 * job + 1] : 0, span = jobs ? jobs[3 * job + 2] - since : ~0u;
amplitude* __restrict__ state = states + member * stride;"""
"""A job names a member, and the range of the table's records that it takes. With none, all take all."""


def prelude(precision: Precision) -> str:
    real, suffix = ("double", "") if precision == "double" else ("float", "f")
    return (
        f"typedef {real} real;\ntypedef {real}2 amplitude;\ntypedef unsigned long long word;\n"
        f"#define make_amplitude make_{real}2\n#define multiply_add fma{suffix}\n"
    )


class _Scalars(Registers):
    zero, one = "(real)0", "(real)1"

    def __init__(self, lines: list[str], tuning: Tuning) -> None:
        super().__init__([(f"x{k}", f"y{k}") for k in range(1 << tuning.registers)])
        self._lines, self._names, self._tile = lines, count(), tuning.tile
        self._homes = list(self.amplitudes)
        self._first: int | str = "first"
        self._test = "((place & op[2]) == op[3] && ((unsigned)tile & op[4]) == op[5])"

    def start(self, op: Op) -> None:
        """Move to an operation whose coefficients and test are known now."""
        self._first, within = op.first, (1 << self._tile) - 1
        tests = [("place", op.test_mask & within, op.test_want & within)]
        tests.append(("(unsigned)tile", op.test_mask >> self._tile, op.test_want >> self._tile))
        self._test = (
            "(" + " && ".join(f"({name} & {mask}u) == {want}u" for name, mask, want in tests if mask) + ")"
        )

    def _let(self, expression: str) -> str:
        name = f"v{next(self._names)}"
        self._lines.append(f"const real {name} = {expression};")
        return name

    def multiply(self, left: str, right: str, plus: str | None = None) -> str:
        return self._let(f"{left} * {right}" if plus is None else f"multiply_add({left}, {right}, {plus})")

    def negative(self, value: str) -> str:
        return f"(-{value})"

    def choose(self, condition: str, yes: str, no: str) -> str:
        return self._let(f"{condition} ? {yes} : {no}")

    def coefficient(self, number: int) -> str:
        return f"coefficients[{self._first} + {number}]"

    def factor(self, shape: Shape) -> Complex:
        factor = (
            (self.negative(self.one), self.zero)
            if shape.kind == "sign"
            else (self.coefficient(0), self.coefficient(1))
        )
        if shape.tested:
            return self.choose(self._test, factor[0], self.one), self.choose(self._test, factor[1], self.zero)
        return factor

    def condition(self, tested: bool, register: int | None) -> str | None:
        conditions = [self._test] * tested
        if register is not None:
            conditions.append(f"((code >> 16 ^ {register}) & code >> 8 & 255) == 0")
        return " && ".join(conditions) or None

    def settle(self) -> None:
        """Put the amplitudes back under their own names."""
        pairs = zip(self._homes, self.amplitudes, strict=True)
        moves = [
            (home, part)
            for homes, parts in pairs
            for home, part in zip(homes, parts, strict=True)
            if home != part
        ]
        copies = [(home, part if part.startswith("v") else self._let(part)) for home, part in moves]
        self._lines += [f"{home} = {part};" for home, part in copies]
        self.amplitudes = list(self._homes)


def _chosen(numbers: Numbers, register: int) -> list[int | str]:
    return [number for bit, number in enumerate(numbers) if register >> bit & 1]


def _state_indices(lines: list[str], threads: Numbers, registers: Numbers) -> list[str]:
    own = "".join(f" | (word)(thread >> {bit} & 1) << {slot}" for bit, slot in enumerate(threads))
    lines.append(f"index = base{own};")
    offsets = (
        "".join(f" + (1ull << {slot})" for slot in _chosen(registers, k)) for k in range(1 << len(registers))
    )
    return [f"(0{offset})" for offset in offsets]


def _load_state(lines: list[str], threads: Numbers, registers: Numbers, grows: bool) -> None:
    for k, offset in enumerate(_state_indices(lines, threads, registers)):
        value = f"(state + index)[{offset}]"
        value = f"index + {offset} < live ? {value} : make_amplitude(0, 0)" if grows else value
        lines.append(f"held = {value}; x{k} = held.x; y{k} = held.y;")


def _store_state(lines: list[str], threads: Numbers, registers: Numbers) -> None:
    for k, offset in enumerate(_state_indices(lines, threads, registers)):
        lines.append(f"(state + index)[{offset}] = make_amplitude(x{k}, y{k});")


def _enter_stage(lines: list[str], threads: Numbers) -> None:
    lines.append(
        "place = " + " ^ ".join(f"(thread >> {bit} & 1) * {place}" for bit, place in enumerate(threads)) + ";"
    )


def _in_tile(registers: Numbers, register: int) -> str:
    return (
        "shared_tile[(place >> 16)"
        + "".join(f" ^ ({place} >> 16)" for place in _chosen(registers, register))
        + "]"
    )


def _load_tile(lines: list[str], registers: Numbers) -> None:
    lines.append("__syncthreads();")
    lines += [
        f"held = {_in_tile(registers, k)}; x{k} = held.x; y{k} = held.y;" for k in range(1 << len(registers))
    ]


def _store_tile(lines: list[str], registers: Numbers) -> None:
    lines += [f"{_in_tile(registers, k)} = make_amplitude(x{k}, y{k});" for k in range(1 << len(registers))]


def _kernel(
    precision: Precision,
    tuning: Tuning,
    dense: bool,
    constants: str,
    slots: Numbers,
    body: list[str],
    entry: str = _ONE_STATE,
) -> str:
    threads = 1 << tuning.tile - tuning.registers
    # A multiprocessor has 65,536 registers. A thread gets twice what its amplitudes take, or more.
    amplitude_registers = (4 if precision == "double" else 2) << tuning.registers
    blocks = min(
        max(int(65536 / ((2.6 if dense else 2) * amplitude_registers * threads)), 1), max(1024 // threads, 8)
    )
    return "\n".join(
        [
            prelude(precision) + constants,
            f'extern "C" __global__ void __launch_bounds__({threads}, {blocks})',
            entry,
            "extern __shared__ amplitude shared_tile[];",
            "const unsigned thread = threadIdx.x;",
            "word base = tile, index; unsigned place; amplitude held;",
            "real " + ", ".join(f"x{k}, y{k}" for k in range(1 << tuning.registers)) + ";",
            *(f"base += base >> {slot} << {slot};" for slot in slots),
            *body,
            "}\n",
        ]
    )


def specialised_text(precision: Precision, tuning: Tuning, step: Pass) -> str:
    lines: list[str] = []
    layout, registers = layout_of(step, tuning), _Scalars(lines, tuning)
    _load_state(lines, *layout.reads, grows=step.live > step.live_before)
    previous: ThreadMapping | None = None
    for stage, places in zip(step.stages, layout.stages, strict=True):
        if previous:
            _store_tile(lines, previous.registers)
        _enter_stage(lines, places.threads)
        if previous:
            _load_tile(lines, places.registers)
        for op in stage.ops:
            registers.start(op)
            registers.apply(op.shape)
        registers.settle()
        previous = places
    _store_state(lines, *layout.writes)
    constants = f"__constant__ real coefficients[{max(len(step.sources), 1)}];"
    return _kernel(precision, tuning, step.is_dense, constants, step.reads, lines)


def _generic_record(lines: list[str], tuning: Tuning, dense: bool) -> None:
    registers = _Scalars(lines, tuning)
    lines += [
        "const unsigned* op = table + at; const unsigned code = op[0];",
        "unsigned first = op[1] & 65535;",
        f"if ((code & 255) != {NO_CASE}) switch (code & 255) {{",
    ]
    for shape, number in generic_shapes(tuning).items():
        if shape.kind != "shears" and (dense or len(shape.targets) < 2):
            lines.append(f"case {number}: {{")
            registers.running = "running_x", "running_y"
            registers.apply(shape)
            registers.settle()
            running = registers.running or (registers.one, registers.zero)
            lines.append(f"running_x = {running[0]}; running_y = {running[1]}; break; }}")
    lines += ["default: __builtin_unreachable(); }", "first = op[1] >> 16;"]
    for bit in range(tuning.registers):
        lines.append(f"if (code & {1 << TURNS_SHIFT + bit}) {{")
        registers.apply(Shape("shears", (bit,)))
        registers.settle()
        lines.append("first += 2; }")


def generic_text(precision: Precision, tuning: Tuning, dense: bool, batched: bool = False) -> str:
    """Reads `layout.generic_table`. Without `dense` it is smaller and faster, for passes that are not.

    If `batched`, a block copies its member's coefficients from its tape to behind its tile.
    """
    tile, thread_bits = tuning.tile, tuning.tile - tuning.registers

    def mapping(start: str) -> tuple[list[str], list[str]]:
        entries = [f"table[{start} + {k}]" for k in range(tile)]
        return entries[:thread_bits], entries[thread_bits:]

    lines: list[str] = []
    _load_state(lines, *mapping(f"{1 + tile}"), grows=True)
    if batched:
        lines += [
            f"real* coefficients = (real*)(shared_tile + {1 << tile});",
            f"for (unsigned k = thread; k < count; k += {1 << thread_bits})",
            "  coefficients[k] = tapes[member * tape_stride + sources[k]];",
            "__syncthreads();",
        ]
    lines += [
        f"unsigned at = {1 + 3 * tile};",
        "for (unsigned stage = 0;; ) {",
        "const unsigned places = at;",
    ]
    threads, registers = mapping("places")
    _enter_stage(lines, threads)
    lines.append("if (stage) {")
    _load_tile(lines, registers)
    lines += [
        "}",
        "real running_x = 1, running_y = 0;",
        f"const unsigned end = at + {tile + 1} + {RECORD_WORDS} * table[at + {tile}];",
        f"for (at += {tile + 1}; at < end; at += {RECORD_WORDS}) {{",
        "if (at - since >= span) continue;" * batched,
    ]
    _generic_record(lines, tuning, dense)
    lines += ["}", "if (++stage == table[0]) break;"]
    _store_tile(lines, registers)
    lines.append("}")
    _store_state(lines, *mapping(f"{1 + 2 * tile}"))
    words = 1 + 3 * tile + (PASS_NODES + 2) * (tile + 1) + (PASS_NODES + PASS_TERMS) * RECORD_WORDS
    constants = f"__constant__ real coefficients[{NODE_REALS * PASS_NODES + 2 * PASS_TERMS}];\n" * (
        not batched
    )
    constants += f"__constant__ unsigned table[{words}];"
    slots = [f"table[{1 + k}]" for k in range(tile)]
    return _kernel(precision, tuning, dense, constants, slots, lines, _MEMBERS if batched else _ONE_STATE)
