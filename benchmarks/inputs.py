"""Long circuits and inputs past each limit, from command to exit, on the CPU. Linux only.

python -m benchmarks.inputs [sizes] [refusals] [--only WORDS] [--gates N ...]
"""

import argparse
import json
import math
import random
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from pathlib import Path

from benchmarks.memory import PointOutcome, watch
from flowsim.circuit.io.sources import MAX_TEXT_BYTES
from flowsim.circuit.limits import MAX_OPERATIONS
from flowsim.codes import Code

Files = dict[str, Iterable[str]]
"""Each file's text in pieces, since a parent that grew would pass its size on to the child's count."""

REFUSAL_SECONDS, REFUSAL_BYTES = 2, 500 * 10**6
VERSION_2 = 'OPENQASM 2.0;\ninclude "qelib1.inc";\nqreg q[4];\n'
VERSION_3 = 'OPENQASM 3.0;\ninclude "stdgates.inc";\nqubit[4] q;\nbit[4] c;\n'
BELL = "circuit: {qubits: 2, gates: [h: 0, cx: [0, 1]]}\n"
INLINE = "circuit:\n  qubits: 4\n  gates:\n"


def run(files: Files) -> PointOutcome:
    with tempfile.TemporaryDirectory() as folder:
        for name, pieces in files.items():
            with Path(folder, name).open("w") as file:
                file.writelines(pieces)
        return watch(Path(folder, "config.yaml"), None)


def qasm(*pieces: Iterable[str], keys: str = "") -> Files:
    return {"config.yaml": [f"{keys}circuit: {{qasm: main.qasm}}\n"], "main.qasm": chain(*pieces)}


def config(*pieces: str) -> Files:
    return {"config.yaml": pieces}


def there_and_back(gates: int, rotation: str, cx: str) -> Iterator[str]:
    """Gates with distinct angles and then their inverses, after which every qubit is 0 again."""

    def gate(number: int, sign: int) -> str:
        rng = random.Random(number)
        first, second = rng.sample(range(4), 2)
        if number % 3 == 0:
            return cx.format(first, second)
        return rotation.format("rx" if number % 3 == 1 else "rz", first, sign * rng.uniform(-3, 3))

    yield from (gate(number, 1) for number in range(gates // 2))
    yield from (gate(number, -1) for number in reversed(range(gates // 2)))


def long_circuits(gates: int) -> Iterator[tuple[str, Files]]:
    keys = 'device: cpu\noutputs: {back: {probabilities: ["0000"]}}\n'
    statements = "{0}({2}) q[{1}];\n", "cx q[{0}], q[{1}];\n"
    yield "OpenQASM 2", qasm([VERSION_2], there_and_back(gates, *statements), keys=keys)
    yield "OpenQASM 3", qasm([VERSION_3], there_and_back(gates, *statements), keys=keys)
    body = "{ rx(0.001 * i) q[i % 4]; cx q[0], q[i % 3 + 1]; }"
    undo = "{ cx q[0], q[i % 3 + 1]; rx(-0.001 * i) q[i % 4]; }"
    loops = f"for int i in [1:{gates // 4}] {body}\nfor int i in [{gates // 4}:-1:1] {undo}\n"
    yield "OpenQASM 3 loops", qasm([VERSION_3, loops], keys=keys)
    items = there_and_back(gates, "  - {{{0}: {1}, params: {2}}}\n", "  - cx: [{0}, {1}]\n")
    yield "inline gates", {"config.yaml": chain([keys, INLINE], items)}


def past_limits() -> Iterator[tuple[str, Files]]:
    yield "file size", qasm([VERSION_2], repeat(f"// {'x' * 1020}\n", MAX_TEXT_BYTES // 1024 + 1))
    yield "YAML nesting", config("circuit: ", "[" * 100_000, "]" * 100_000)
    aliases = (f"a{k + 1}: &a{k + 1} [{', '.join([f'*a{k}'] * 9)}]\n" for k in range(20))
    yield "YAML aliases", config("a0: &a0 [x]\n", *aliases, BELL)
    yield "extends cycle", config("extends: base.yaml\n") | {"base.yaml": ["extends: config.yaml\n"]}
    yield (
        "inline gates",
        {"config.yaml": chain([INLINE], repeat("  - x: 0\n" * 1000, MAX_OPERATIONS // 1000))},
    )
    yield "expression 9**9**9", config(INLINE, "  - {rx: 0, params: 9**9**9}\n")
    yield "expression length", config(INLINE, "  - {rx: 0, params: ", "1+" * 10**6, "1}\n")
    yield "repeat", config(INLINE, "  - {repeat: 1e6, gates: [{repeat: 1e6, gates: [x: 0]}]}\n")
    yield "generator depth", config("circuit: {generator: brickwork, qubits: 1000, depth: 1e6}\n")
    yield "qubits", config("circuit: {generator: ghz, qubits: 1e9}\n")
    yield "shots", config(BELL, "outputs: {many: {counts: 1e18}}\n")
    axes = ", ".join(f"{name}: {{from: 0, to: 1, points: 10000}}" for name in "abc")
    yield "sweep points", config(BELL, f"parameters: {{a: 0, b: 0, c: 0}}\nsweep: {{{axes}}}\n")
    seeds = "sweep: {seed: {from: 1, to: 1e5, points: 1e5}}\n"
    yield "operations of a sweep", config("circuit: {generator: brickwork, qubits: 50}\n", seeds)
    brackets = " ".join(f"(X{qubit} + Z{qubit})" for qubit in range(50))
    wide = "circuit: {generator: ghz, qubits: 50}\n"
    yield "observable terms", config(wide, f"outputs: {{e: {{expectation: {brackets}}}}}\n")
    doubling = [f"gate g{k + 1}(t) a {{ g{k}(2*t) a; g{k}(2*t + 1) a; }}\n" for k in range(50)]
    for version, head in (("2", VERSION_2), ("3", VERSION_3)):
        yield f"QASM {version} include cycle", qasm([head, 'include "main.qasm";\n'])
        yield f"QASM {version} gates", qasm([head], repeat("cx q[0], q[1];\n" * 1000, MAX_OPERATIONS // 1000))
        yield (
            f"QASM {version} definitions",
            qasm([head, "gate g0(t) a { rx(t) a; }\n"], doubling, ["g50(1) q;"]),
        )
        yield f"QASM {version} register", qasm([head, "qreg wide[4000000000];\n"])
        yield f"QASM {version} broadcasts", qasm([head, "qreg wide[99000];\n"], repeat("h wide;\n", 1000))
    for name, text in {
        "brackets": f"rx({'(' * 10**5}1{')' * 10**5}) q;",
        "9**9**9": "rx(9**9**9) q;",
        "nested for": "for int i in [0:999] for int j in [0:999] for int k in [0:999] rx(i + j + k) q[0];",
        "endless while": "int i; while (i >= 0) { i += 1; x q[0]; }",
        "doubling recursion": "def f(int n) { if (n > 0) { f(n - 1); f(n - 1); } } f(30);",
        "loop turns in a shot": "x q; c = measure q; while (c[0]) { c[0] = measure q[0]; }",
    }.items():
        yield f"QASM 3 {name}", qasm([VERSION_3, text])


def sizes(counts: list[int], is_wanted: Callable[[str], bool]) -> bool:
    print("| Source | Gates | Seconds | µs a gate | Peak MB | Back at 0000 |\n|---|---|---|---|---|---|")
    all_right = True
    for gates in counts:
        for name, files in long_circuits(gates):
            if is_wanted(name):
                ended = run(files)
                points = json.loads(ended.stdout).get("points")
                back = points[0]["outputs"]["back"]["value"]["0000"] if points else math.nan
                all_right &= abs(back - 1) < 1e-9
                seconds, megabytes = ended.seconds, ended.peak["host"] / 1e6
                costs = f"{seconds:.1f} | {seconds / gates * 1e6:.0f} | {megabytes:.0f}"
                print(f"| {name} | {gates:,} | {costs} | {back:.10f} |", flush=True)
    return all_right


def refusals(is_wanted: Callable[[str], bool]) -> bool:
    print(
        "| Past the limit | Exit | Code | Seconds | Peak MB | In 2 s and 500 MB |\n|---|---|---|---|---|---|"
    )
    all_refused = True
    for name, files in past_limits():
        if is_wanted(name):
            ended = run(files)
            codes = [code for code in Code if f"error[{code.identifier}]" in ended.stderr]
            all_refused &= bool(ended.code and codes) and Code.ENGINE not in codes
            is_quick = ended.seconds <= REFUSAL_SECONDS and ended.peak["host"] <= REFUSAL_BYTES
            costs = f"{ended.seconds:.2f} | {ended.peak['host'] / 1e6:.0f} | {'yes' if is_quick else 'no'}"
            listed = " ".join(code.identifier for code in codes)
            print(f"| {name} | {ended.code} | {listed} | {costs} |", flush=True)
    return all_refused


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["sizes", "refusals"])
    parser.add_argument("--only", default="", help="the rows whose names end with these words")
    parser.add_argument("--gates", type=int, nargs="+", default=[100_000, 1_000_000])
    options = parser.parse_args()

    def is_wanted(name: str) -> bool:
        return name.endswith(options.only)

    held = "sizes" not in options.tables or sizes(options.gates, is_wanted)
    print()
    held &= "refusals" not in options.tables or refusals(is_wanted)
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
