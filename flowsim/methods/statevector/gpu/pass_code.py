"""CUDA and HIP text for passes: the parts that all their kernels share, and the one that spells a pass out.

A block owns a tile. Each thread holds 2^registers amplitudes, `x0, y0, x1, ...`, and stores them where it
loaded them, so a stage needs one barrier: before it loads. The host launches a large pass in slices, as a
stride loop here makes the compiler hoist addresses and coefficients into registers, and spill.
"""

from collections.abc import Sequence
from itertools import count

from flowsim.methods.statevector.compile.arithmetic import Complex, Registers
from flowsim.methods.statevector.compile.passes import Op, Pass, Shape
from flowsim.methods.statevector.gpu.layout import ThreadMapping, layout_of
from flowsim.methods.statevector.tuning import Tuning
from flowsim.records.settings import Precision

Numbers = Sequence[int | str]
"""Literals in a specialised kernel, and table entries in the generic one."""


ONE_STATE = """run_pass(amplitude* __restrict__ state, word first_tile, word live) {
const word tile = first_tile + blockIdx.x;"""


_STORE = """#ifdef __CUDACC_RTC__
#define STORE(pointer, value) __stwb(pointer, value)
#else
#define STORE(pointer, value) (*(pointer) = (value))
#endif
"""
"""NVRTC would split a plain store of an amplitude in two, each of which writes half of every sector."""


def prelude(precision: Precision) -> str:
    real, suffix = ("double", "") if precision == "double" else ("float", "f")
    return (
        f"typedef {real} real;\ntypedef {real}2 amplitude;\ntypedef unsigned long long word;\n"
        f"#define make_amplitude make_{real}2\n#define multiply_add fma{suffix}\n{_STORE}"
    )


class ThreadRegisters(Registers):
    zero, one = "(real)0", "(real)1"

    def __init__(self, lines: list[str], tuning: Tuning) -> None:
        super().__init__([(f"x{k}", f"y{k}") for k in range(1 << tuning.registers)])
        self._lines, self._names, self._tile = lines, count(), tuning.tile
        self._homes = list(self.amplitudes)
        self._first = "first"
        self._test = "holds"
        self.given: Complex | None = None
        """The factor of an operation whose tests are not known until it runs."""

    def start(self, op: Op) -> None:
        """Move to an operation whose coefficients and test are known now."""
        self._first, within = f"(coefficients + {op.first})", (1 << self._tile) - 1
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
        return f"{self._first}[{number}]"

    def factor(self, shape: Shape) -> Complex:
        if self.given:
            return self.given
        factor = (
            (self.negative(self.one), self.zero)
            if shape.kind == "sign"
            else (self.coefficient(0), self.coefficient(1))
        )
        if shape.tested:
            return self.choose(self._test, factor[0], self.one), self.choose(self._test, factor[1], self.zero)
        return factor

    def condition(self, tested: bool, register: int | None) -> str | None:
        return self._test if tested else None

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


def locate_thread(lines: list[str], threads: Numbers) -> None:
    own = "".join(f" | (word)(thread >> {bit} & 1) << {slot}" for bit, slot in enumerate(threads))
    lines.append(f"index = base{own};")


def _state_offsets(lines: list[str], threads: Numbers, registers: Numbers) -> list[str]:
    locate_thread(lines, threads)
    offsets = (
        "".join(f" + (1ull << {slot})" for slot in _chosen(registers, k)) for k in range(1 << len(registers))
    )
    return [f"(0{offset})" for offset in offsets]


def _load_state(lines: list[str], threads: Numbers, registers: Numbers, grows: bool) -> None:
    for k, offset in enumerate(_state_offsets(lines, threads, registers)):
        value = f"(state + index)[{offset}]"
        value = f"index + {offset} < live ? {value} : make_amplitude(0, 0)" if grows else value
        lines.append(f"held = {value}; x{k} = held.x; y{k} = held.y;")


def _store_state(lines: list[str], threads: Numbers, registers: Numbers) -> None:
    for k, offset in enumerate(_state_offsets(lines, threads, registers)):
        lines.append(f"STORE(state + index + {offset}, make_amplitude(x{k}, y{k}));")


def enter_stage(lines: list[str], threads: Numbers) -> None:
    lines.append(
        "place = " + " ^ ".join(f"(thread >> {bit} & 1) * {place}" for bit, place in enumerate(threads)) + ";"
    )


def _in_tile(registers: Numbers, register: int) -> str:
    offset = "(place >> 16)" + "".join(f" ^ ({place} >> 16)" for place in _chosen(registers, register))
    return f"*(amplitude*)((char*)shared_tile + ({offset}))"


def load_tile(lines: list[str], registers: Numbers) -> None:
    lines.append("__syncthreads();")
    lines += [
        f"held = {_in_tile(registers, k)}; x{k} = held.x; y{k} = held.y;" for k in range(1 << len(registers))
    ]


def store_tile(lines: list[str], registers: Numbers) -> None:
    lines += [f"{_in_tile(registers, k)} = make_amplitude(x{k}, y{k});" for k in range(1 << len(registers))]


def kernel_text(
    precision: Precision,
    tuning: Tuning,
    dense: bool,
    constants: str,
    slots: Numbers,
    body: list[str],
    entry: str = ONE_STATE,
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
    layout, registers = layout_of(step, tuning), ThreadRegisters(lines, tuning)
    _load_state(lines, *layout.reads, grows=step.live > step.live_before)
    previous: ThreadMapping | None = None
    for stage, places in zip(step.stages, layout.stages, strict=True):
        if previous:
            store_tile(lines, previous.registers)
        enter_stage(lines, places.threads)
        if previous:
            load_tile(lines, places.registers)
        for op in stage.ops:
            registers.start(op)
            registers.apply(op.shape)
        registers.settle()
        previous = places
    _store_state(lines, *layout.writes)
    constants = f"__constant__ real coefficients[{max(len(step.sources), 1)}];"
    return kernel_text(precision, tuning, step.is_dense, constants, step.reads, lines)
