"""Random OpenQASM 3 programs do what the same programs do in Python.

Qubits are only flipped, so each program has one outcome. The reader cannot know that, and has to mix what
it works out beforehand with what it leaves to the run.
"""

import random

import pytest

from tests.circuit.branches import distribution

HEAD = "OPENQASM 3; qubit[3] q; bit[3] c; uint[4] a = 1; uint[4] b = 2;\n"
TAIL = "bit[4] last_a = a; bit[4] last_b = b; bit[3] last = measure q;"


class Writer:
    """Each method gives the same thing twice: in OpenQASM, and in Python."""

    def __init__(self, seed):
        self.rng, self.names = random.Random(seed), 0

    def number(self, names):
        left, right = self.rng.choices([*names, "c[0]", "c[2]", "1", "3"], k=2)
        return f"({left} {self.rng.choice('+*&|^')} {right})"

    def condition(self, names):
        return f"{self.number(names)} {self.rng.choice(['==', '!=', '<', '>='])} {self.rng.randrange(4)}"

    def block(self, names, exits, depth):
        pairs = [self.statement(names, exits, depth) for _ in range(self.rng.randint(1, 3))]
        lines = [f"    {line}" for _, python in pairs for line in python.split("\n")]
        return f"{{ {' '.join(qasm for qasm, _ in pairs)} }}", "\n".join(lines)

    def statement(self, names, exits, depth):
        kinds = ["flip", "measure", "assign"] * 2 + ["if", "if", "for", "while", "call"] * (depth < 3)
        kind, qubit, bit = self.rng.choice(kinds + exits), self.rng.randrange(3), self.rng.randrange(3)
        if kind == "flip":
            return f"x q[{qubit}];", f"q[{qubit}] ^= 1"
        if kind == "measure":
            return f"c[{bit}] = measure q[{qubit}];", f"c[{bit}] = q[{qubit}]"
        target, number, condition = self.rng.choice("ab"), self.number(names), self.condition(names)
        if kind == "assign":
            return f"{target} = {number};", f"{target} = {number} % 16"
        if kind == "call":
            return f"{target} = f(q[{qubit}], {number});", f"{target} = f({qubit}, {number} % 16)"
        if kind in exits:
            return f"if ({condition}) {kind};", f"if {condition}: {kind}"
        if kind == "if":
            then, otherwise = (self.block(names, exits, depth + 1) for _ in range(2))
            return (
                f"if ({condition}) {then[0]} else {otherwise[0]}",
                f"if {condition}:\n{then[1]}\nelse:\n{otherwise[1]}",
            )
        self.names += 1
        i = f"i{self.names}"
        qasm, python = self.block([*names, i], ["break", "continue"], depth + 1)
        if kind == "for":
            return f"for int {i} in [0:{number} % 4] {qasm}", f"for {i} in range({number} % 4 + 1):\n{python}"
        return (
            f"int {i} = 0; while ({i} < 3 && {condition}) {{ {i} += 1; {qasm} }}",
            f"{i} = 0\nwhile {i} < 3 and {condition}:\n    {i} += 1\n{python}",
        )


SUBROUTINE = """def f(qubit r, uint[4] n) -> uint[4] {
    for int j in [0:2] { bit m = measure r; if (m && j >= n % 3) return j; x r; }
    return n;
}
"""


def in_python(code):
    q, c = [0, 0, 0], [0, 0, 0]

    def f(qubit, n):
        for j in range(3):
            if q[qubit] and j >= n % 3:
                return j
            q[qubit] ^= 1
        return n

    names = {"q": q, "c": c, "a": 1, "b": 2, "f": f}
    exec(code, names)
    return "".join(map(str, [*c, f"{names['a']:04b}"[::-1], f"{names['b']:04b}"[::-1], *q]))


@pytest.mark.parametrize("seed", range(25))
def test_a_program_ends_as_it_does_in_python(read, seed):
    writer = Writer(seed)
    qasm, python = zip(*(writer.statement(["a", "b"], [], 0) for _ in range(6)), strict=True)
    circuit = read(HEAD + SUBROUTINE + "\n".join(qasm) + TAIL)
    assert distribution(circuit) == pytest.approx({in_python("\n".join(python)): 1})
