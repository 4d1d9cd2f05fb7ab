"""Random configs that mix every feature, and their true answers, worked out without any of flowsim's code.

A config acts on a few *active* qubits among those that it declares. Its steps are tuples over their numbers:
("gate", name, qubits, angles), ("if", bit, gate), ("measure", qubit, bit), ("reset", qubit), ("snapshot",).
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import product

import numpy as np
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import DensityMatrix, Kraus, Operator, Pauli, entropy, partial_trace

STANDARD = get_standard_gate_name_mapping()
NARROW = ["h", "x", "y", "s", "t", "sx", "rx", "ry", "ry", "rz", "p"]
WIDE = ["cx", "cx", "cz", "cy", "swap", "cp", "crx", "ch", "ccx", "cswap"]
INLINE_ONLY = ["rzz", "rxx", "iswap", "u"]
CHANNELS = ["depolarizing", "bit_flip", "phase_flip", "amplitude_damping", "phase_damping"]


def kraus_of(channel, p, width):
    if channel == "depolarizing":
        paulis = [Pauli("".join(letters)).to_matrix() for letters in product("IXYZ", repeat=width)]
        return Kraus([(p / 4**width + (1 - p) * (k == 0)) ** 0.5 * pauli for k, pauli in enumerate(paulis)])
    keep, root = (1 - p) ** 0.5, p**0.5
    operators = {
        "bit_flip": [[[keep, 0], [0, keep]], [[0, root], [root, 0]]],
        "phase_flip": [[[keep, 0], [0, keep]], [[root, 0], [0, -root]]],
        "amplitude_damping": [[[1, 0], [0, keep]], [[0, root], [0, 0]]],
        "phase_damping": [[[1, 0], [0, keep]], [[0, 0], [0, root]]],
    }[channel]
    return Kraus(list(np.array(operators)))


@dataclass
class Model:
    declared: int
    places: list[int]
    """The declared number of each active qubit."""
    steps: list[tuple]
    rules: list[tuple[str, str, float]]
    """A gate's name, a channel and its strength."""
    readout: tuple[float, float]
    start: np.ndarray
    is_qasm: bool

    @classmethod
    def draw(cls, rng):
        active, is_qasm = int(rng.integers(3, 6)), rng.random() < 0.35
        declared = int(rng.choice([active, active, 9, 17, 70]))
        places = rng.permutation(declared)[:active].tolist()
        steps = _draw_steps(rng, active, is_qasm)
        names = sorted({step[1] for step in steps if step[0] == "gate"} - {"ccx", "cswap"})
        rules = [
            (str(rng.choice(names)), str(rng.choice(CHANNELS)), float(rng.choice([0.05, 0.3, 1])))
            for _ in range(rng.choice([0, 0, 1, 3]))
        ]
        readout = [(0, 0), (0, 0), (0.1, 0.2), (0, 0.3)][rng.integers(4)]
        start = np.eye(1 << active, dtype=complex)[0]
        if declared == active and rng.random() < 0.3:
            places, start = sorted(places), rng.normal(size=2 << active).view(complex)
        return cls(declared, places, steps, rules, readout, start / np.linalg.norm(start), is_qasm)

    def config(self, folder):
        """The keys that describe the circuit and its noise. Their files go into `folder`."""
        if self.is_qasm:
            head = f'OPENQASM 3;\ninclude "stdgates.inc";\nqubit[{self.declared}] q;\nbit[{self.bits}] c;\n'
            (folder / "circuit.qasm").write_text(head + "\n".join(map(self._statement, self.steps)))
            circuit = {"qasm": str(folder / "circuit.qasm")}
        else:
            circuit = {"qubits": self.declared, "gates": list(map(self._item, self.steps))}
        if self.start[0] != 1:
            np.save(folder / "start.npy", self.start)
            circuit["initial_state"] = str(folder / "start.npy")
        noise = [{"after": name, channel: p} for name, channel, p in self.rules]
        noise += [{"readout": list(self.readout)}] * any(self.readout)
        return {"circuit": circuit} | ({"noise": noise} if noise else {})

    @property
    def bits(self):
        return len(self.places) if self.is_qasm else self.declared

    def bit(self, number):
        """The declared number of a step's bit."""
        return number if self.is_qasm else self.places[number]

    def _item(self, step):
        if step[0] == "gate":
            _, name, qubits, angles = step
            return {name: [self.places[qubit] for qubit in qubits]} | ({"params": angles} if angles else {})
        return {step[0]: "step" if step[0] == "snapshot" else self.places[step[1]]}

    def _statement(self, step):
        if step[0] == "if":
            return f"if (c[{step[1]}]) {{ {self._statement(step[2])} }}"
        if step[0] == "gate":
            _, name, qubits, angles = step
            arguments = f"({', '.join(map(repr, angles))})" if angles else ""
            return f"{name}{arguments} {', '.join(f'q[{self.places[qubit]}]' for qubit in qubits)};"
        return f"{f'c[{step[2]}] = ' if step[0] == 'measure' else ''}{step[0]} q[{self.places[step[1]]}];"

    def body(self):
        """The steps without the final measurements."""
        kept, qubits, bits = [], set(), set()
        for step in reversed(self.steps):
            if step[0] == "measure" and step[1] not in qubits and step[2] not in bits:
                continue
            kept.append(step)
            if step[0] == "if":
                bits.add(step[1])
                step = step[2]
            qubits.update(step[2] if step[0] == "gate" else step[1:2])
        return kept[::-1]

    def vector(self):
        """The final state of a circuit that is all gates."""
        vector = self.start
        for step in self.body():
            if step[0] == "gate":
                whole = Operator(np.eye(len(vector))).compose(_operator(step), step[2])
                vector = whole.data @ vector
        return vector

    def densities(self):
        """The state at each snapshot and, last, before the final measurements."""
        return [DensityMatrix(sum(part.data for part in parts.values())) for parts in self._run(self.body())]

    def read_bits(self):
        """The probability of each value of the steps' bits."""
        return {bits: part.trace().real for bits, part in self._run(self.steps)[-1].items()}

    def read_qubits(self, density, qubits):
        """The same for reading these declared qubits, the first one lowest."""
        chances = np.zeros(1 << len(qubits))
        for index, chance in enumerate(density.data.diagonal().real):
            truths = [index >> self.places.index(one) & 1 if one in self.places else 0 for one in qubits]
            read = np.ones(1)
            for truth in truths:
                read = np.kron(self._reading(truth), read)
            chances += chance * read
        return dict(enumerate(chances))

    def mean(self, density, factors):
        """Of a Pauli string, as {declared qubit: letter}."""
        if any(letter != "Z" for qubit, letter in factors.items() if qubit not in self.places):
            return 0.0
        label = "".join(factors.get(place, "I") for place in reversed(self.places))
        return density.expectation_value(Pauli(label)).real

    def entropy(self, density, qubits):
        traced = [active for active, place in enumerate(self.places) if place not in qubits]
        return entropy(partial_trace(density, traced))

    def _reading(self, truth):
        up, down = self.readout
        return [down, 1 - down] if truth else [1 - up, up]

    def _run(self, steps):
        """At each snapshot and at the end: for each value of the bits, the state times its probability."""
        parts, moments = {0: DensityMatrix(np.outer(self.start, self.start.conj()))}, []
        for step in steps:
            moments += [parts] * (step[0] == "snapshot")
            following = defaultdict(int)
            for bits, density in parts.items():
                for new_bits, new_density in self._step(step, bits, density):
                    following[new_bits] = following[new_bits] + new_density.data
            parts = {bits: DensityMatrix(data) for bits, data in following.items() if data.any()}
        return [*moments, parts]

    def _step(self, step, bits, density):
        if step[0] == "measure":
            for truth, read in product((0, 1), repeat=2):
                projector = self._reading(truth)[read] ** 0.5 * np.diag([1 - truth, truth])
                yield bits & ~(1 << step[2]) | read << step[2], density.evolve(Operator(projector), [step[1]])
        elif step[0] == "reset":
            yield bits, density.reset([step[1]])
        elif step[0] == "if" and bits >> step[1] & 1:
            yield from self._step(step[2], bits, density)
        elif step[0] == "gate":
            density = density.evolve(_operator(step), step[2])
            for name, channel, p in self.rules:
                for qubits in [step[2]] if channel == "depolarizing" else [[qubit] for qubit in step[2]]:
                    if name == step[1]:
                        density = density.evolve(kraus_of(channel, p, len(qubits)), qubits)
            yield bits, density
        else:
            yield bits, density


def _operator(gate):
    return Operator(STANDARD[gate[1]].base_class(*gate[3]))


def _draw_steps(rng, active, is_qasm):
    # Few wide gates leave unconnected parts and narrow cones.
    wide_share, collapse_share = rng.choice([0.1, 0.4]), rng.choice([0, 0.3 * is_qasm, 0.2])

    def gate():
        name = str(rng.choice((WIDE if rng.random() < wide_share else NARROW) + INLINE_ONLY * (not is_qasm)))
        qubits = rng.permutation(active)[: STANDARD[name].num_qubits].tolist()
        return "gate", name, qubits, rng.uniform(-3, 3, len(STANDARD[name].params)).tolist()

    def measure(qubit):
        return "measure", qubit, int(rng.integers(active)) if is_qasm else qubit

    steps = [("gate", "ry", [qubit], [rng.uniform(0, 3)]) for qubit in range(active - 1)]
    for _ in range(rng.integers(3, 20)):
        qubit = int(rng.integers(active))
        if rng.random() < collapse_share:
            steps.append(measure(qubit) if rng.random() < 0.7 else ("reset", qubit))
        elif not is_qasm and rng.random() < 0.15:
            steps.append(("snapshot",))
        elif is_qasm and any(step[::2] == ("measure", qubit) for step in steps):
            steps.append(("if", qubit, gate()))
        else:
            steps.append(gate())
    return steps + [measure(qubit) for qubit in range(active) if rng.random() < 0.5]
