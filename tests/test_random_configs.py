"""Whole runs of configs that mix every feature, against answers that share no code with flowsim."""

import numpy as np
import pytest

import flowsim
from tests.methods.stateful.support import assert_counts
from tests.random_configs import Model

SHOTS = TRAJECTORIES = 400

pytestmark = pytest.mark.filterwarnings("ignore::flowsim.FlowsimWarning")


class Questions:
    """Random outputs that the model and the method can give, with their true values."""

    def __init__(self, model, method, bit_order, rng):
        self.model, self.rng, self.step = model, rng, 1 if bit_order == "zero_left" else -1
        self.outputs, self.truths = {}, {}
        *series, self.density = model.densities()
        self.series = series
        self.expectations()
        self.distributions()
        is_pure = not model.rules and all(step[0] not in ("measure", "reset") for step in model.body())
        if method == "density_matrix" or is_pure:
            qubits = self.some_qubits()
            self.ask("entropy", {"entropy": qubits}, lambda density: model.entropy(density, qubits))
        if is_pure and method != "density_matrix":
            self.amplitudes()
        if method != "mps" and (method == "density_matrix" or is_pure) and model.declared <= 5:
            self.outputs["state"] = {"state": True}
        for name in list(self.outputs)[1:]:
            if rng.random() < 0.4:
                del self.outputs[name]

    def ask(self, name, request, truth):
        """At the end or, at times, at each snapshot."""
        if self.series and self.rng.random() < 0.5:
            self.outputs[name], self.truths[name] = request | {"at": "step"}, list(map(truth, self.series))
        else:
            self.outputs[name], self.truths[name] = request, [truth(self.density)]

    def some_qubits(self):
        near = sorted({*self.model.places, 0, self.model.declared - 1})
        return self.rng.permutation(near)[: self.rng.integers(1, len(self.model.places))].tolist()

    def text(self, bits):
        return "".join(map(str, bits))[:: self.step]

    def expectations(self):
        model, rng = self.model, self.rng
        terms = [
            (round(rng.uniform(0.1, 1), 3), {one: rng.choice(list("XYZZ")) for one in self.some_qubits()})
            for _ in range(4)
        ]
        words = [f"{weight} {' '.join(f'{one[at]}{at}' for at in one)}" for weight, one in terms]
        self.ask(
            "sum",
            {"expectation": " + ".join([*words, "1.5"])},
            lambda density: 1.5 + sum(weight * model.mean(density, one) for weight, one in terms),
        )
        letter = str(rng.choice(list("XYZ")))
        self.ask(
            "each",
            {"expectation": {"each": letter}},
            lambda density: [model.mean(density, {qubit: letter}) for qubit in range(model.declared)],
        )

    def distributions(self):
        model, qubits = self.model, self.some_qubits()

        def read(density):
            chances = model.read_qubits(density, qubits).items()
            return {self.text(value >> k & 1 for k in range(len(qubits))): p for value, p in chances}

        listed = sorted({self.text(self.rng.integers(2, size=len(qubits))) for _ in range(3)})
        self.ask("shots", {"counts": SHOTS, "qubits": qubits}, read)
        self.ask("all", {"probabilities": "all", "qubits": qubits}, read)
        self.ask(
            "listed",
            {"probabilities": listed, "qubits": qubits},
            lambda density: {text: read(density)[text] for text in listed},
        )
        if any(step[0] == "measure" for step in model.steps):
            numbers = {model.bit(number): number for number in range(len(model.places))}
            truth = {
                self.text(value >> numbers[bit] & 1 if bit in numbers else 0 for bit in range(model.bits)): p
                for value, p in model.read_bits().items()
            }
            self.outputs |= {"bit_shots": {"counts": SHOTS}, "bits": {"probabilities": "all"}}
            self.truths |= {"bit_shots": [truth], "bits": [truth]}

    def amplitudes(self):
        model, truth = self.model, {}
        for index, amplitude in enumerate(model.vector()):
            ones = {place for active, place in enumerate(model.places) if index >> active & 1}
            truth[self.text(int(qubit in ones) for qubit in range(model.declared))] = amplitude
        self.outputs["amplitudes"], self.truths["amplitudes"] = {"amplitudes": list(truth)}, [truth]


def assert_close(output, truth, rounding):
    if output.is_counts():
        assert_counts(output.value, truth, SHOTS)
        return
    found = {entry.key: entry for entry in output.entries()}
    truths = truth if isinstance(truth, dict) else dict(enumerate(truth)) if np.ndim(truth) else {None: truth}
    # A standard error cannot show what is too rare to have been drawn.
    unseen = 20 / TRAJECTORIES if output.accuracy == "sampled" else 0
    for key in {*found, *truths}:
        _, _, value, stderr, _ = found.get(key, (0,) * 5)
        assert abs(value - truths.get(key, 0)) <= rounding + max(5 * (stderr or 0), unseen), key


def saved_truth(model, questions, method):
    """With its qubits in their declared order."""
    order = [sum((index >> place & 1) << k for k, place in enumerate(model.places)) for index in range(32)]
    order = order[: 1 << model.declared]
    return (
        questions.density.data[np.ix_(order, order)] if method == "density_matrix" else model.vector()[order]
    )


def check(seed, method, device, folder, **keys):
    rng = np.random.default_rng(seed)
    model = Model.draw(rng)
    precision, bit_order = rng.choice(["double", "double", "single"]), rng.choice(["zero_left", "zero_right"])
    questions = Questions(model, method, bit_order, rng)
    config = model.config(folder) | {"outputs": questions.outputs, "trajectories": TRAJECTORIES, "seed": seed}
    config |= {"method": method, "device": device, "precision": str(precision), "bit_order": str(bit_order)}
    (point,) = flowsim.run(config | keys, out=folder / "run").results.points
    # An MPS's default cutoff drops amplitudes as large as the root of the rounding error.
    rounding = 2e-4 if precision == "single" else 1e-7 if point.method == "mps" else 1e-10
    for name, output in point.outputs.items():
        assert (
            output.accuracy == "exact" or output.is_counts() or (model.rules and method != "density_matrix")
        )
        if name == "state":
            found = np.load(folder / "run" / output.value)
            np.testing.assert_allclose(found, saved_truth(model, questions, point.method), atol=rounding)
            continue
        for step, truth in zip(output.steps(), questions.truths[name], strict=True):
            assert_close(step, truth, rounding)


@pytest.mark.parametrize(
    ("seed", "method"), [*enumerate(["statevector", "density_matrix", "mps", "auto"] * 8)]
)
def test_a_random_config_gives_the_true_answers(seed, method, device_name, tmp_path):
    check(seed, method, device_name, tmp_path)
