"""The scheduler and both renderers against the oracle, with tiles so small that every path is taken."""

import dataclasses

import numpy as np
import pytest

from flowsim.circuit.expression import Apply, Symbol
from flowsim.circuit.operations import UNITARY, Block, Gate
from flowsim.devices.presets import GPU_PRESETS
from flowsim.methods.statevector.batch.writer import ScriptWriter
from flowsim.methods.statevector.compile.passes import Pass
from flowsim.methods.statevector.compile.structure import Structure
from flowsim.methods.statevector.engine import VectorEngine, open_backend
from flowsim.methods.statevector.gpu.generic_table import generic_table
from flowsim.methods.statevector.tuning import gpu_tuning
from tests import oracle

# A few hundred gates, each wrong by a few roundings.
TOLERANCE = {"double": 1e-12, "single": 2e-5}
ALWAYS = 10**15


@pytest.fixture(params=["cpu", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def device_name(request):
    return request.param


def tiny_backend(device, precision):
    backend = open_backend(device, precision)
    tuning = backend.tuning
    if device.gpu:
        backend.tuning = dataclasses.replace(tuning, tile=tuning.low + 5, least=tuning.low + 5, window=6)
    else:
        backend.tuning = dataclasses.replace(tuning, tile=tuning.lanes + 4, low=tuning.lanes + 2, window=6)
    return backend


@pytest.fixture(params=["double", "single"])
def backend(request, device):
    backend = tiny_backend(device, request.param)
    yield backend
    backend.close()


def vector_of(state, qubits):
    return state.amplitudes(oracle.all_bits(qubits))


def evolved(engine, qubits, gates, values=None):
    state = engine.start(qubits)
    state.apply(Block(gates), values or {})
    vector = vector_of(state, qubits)
    state.close()
    return vector


def symbolic(gates):
    """The same gates with a parameter for each angle, and the parameters' values."""
    values = {}

    def symbol(angle):
        values[name := f"p{len(values)}"] = angle
        return Symbol(name)

    return [gate._replace(params=tuple(map(symbol, gate.params))) for gate in gates], values


def layers(qubits, depth, rng):
    gates = []
    for _ in range(depth):
        for name in rng.choice(["rx", "ry", "h", "sx", "rz"], 2):
            gates += [Gate(str(name), (q,), (rng.uniform(-7, 7),) * (name[0] == "r")) for q in range(qubits)]
        name = str(rng.choice(["cz", "cx", "rzz", "cp", "iswap", "rxx"]))
        pairs = rng.permutation(qubits)[: qubits // 2 * 2].reshape(-1, 2).tolist()
        gates += [
            Gate(name, tuple(pair), (rng.uniform(-7, 7),) * (name in ("rzz", "cp", "rxx"))) for pair in pairs
        ]
    return gates


def test_random_circuits_match_the_oracle(backend):
    engine, rng = VectorEngine(backend), np.random.default_rng(0)
    for qubits in [1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12, 13] * 2:
        gates = oracle.random_gates(qubits, int(rng.integers(0, 120)), rng)
        error = np.linalg.norm(evolved(engine, qubits, gates) - oracle.final_state(qubits, gates))
        assert error < TOLERANCE[backend.precision], qubits


def test_layered_circuits_take_several_passes_and_match_the_oracle(backend):
    engine, rng = VectorEngine(backend), np.random.default_rng(1)
    for qubits in (11, 12, 13):
        gates = layers(qubits, 8, rng)
        error = np.linalg.norm(evolved(engine, qubits, gates) - oracle.final_state(qubits, gates))
        assert error < TOLERANCE[backend.precision]
    passes = [
        step for program in engine.programs._kept.values() for step in program.steps if isinstance(step, Pass)
    ]
    assert any(step.reads != step.writes for step in passes), "some pass permutes as it stores"
    assert any(step.live > step.live_before and step.tiles > 1 for step in passes), (
        "some pass grows the state"
    )


def test_blocks_follow_one_another(backend):
    engine, rng, qubits = VectorEngine(backend), np.random.default_rng(2), 12
    state, expected = engine.start(qubits), None
    for count in (1, 3, 0, 8, 2, 30, 5, 40):
        gates = oracle.random_gates(qubits, count, rng)
        state.apply(Block(gates), {})
        expected = oracle.final_state(qubits, gates, start=expected)
        assert np.linalg.norm(vector_of(state, qubits) - expected) < TOLERANCE[backend.precision]


def test_matrices_need_not_be_unitary(backend):
    engine, rng, qubits = VectorEngine(backend), np.random.default_rng(3), 11
    gates = layers(qubits, 1, rng)
    for gate in oracle.random_gates(qubits, 40, rng):
        if 0 < len(gate.targets) < 5:
            matrix = gate.target_matrix({}) * rng.choice(
                [0, 0.8, 1, 1, 1, 1, 1, 1.2], (1 << len(gate.targets),) * 2
            )
            matrix += 0.5 * np.eye(len(matrix)) * (rng.random() < 0.8 or not matrix.any())
            gates.append(Gate(UNITARY, gate.targets, (), gate.all_controls, gate.anticontrols, matrix=matrix))
    expected = oracle.final_state(qubits, gates)
    assert np.linalg.norm(expected) > 0
    error = np.linalg.norm(evolved(engine, qubits, gates) - expected)
    assert error < TOLERANCE[backend.precision] * np.linalg.norm(expected)


def test_new_angles_reuse_the_program_even_where_they_change_a_gates_structure(backend):
    engine, rng, qubits = VectorEngine(backend), np.random.default_rng(4), 11
    gates, values = symbolic(layers(qubits, 3, rng) + oracle.random_gates(qubits, 50, rng))
    gates.append(Gate("rx", (0,), (Apply("*", (2.0, Symbol("p0"))),)))
    draws = [rng.uniform(-7, 7, len(values)), rng.integers(-4, 5, len(values)) * np.pi / 2]
    for angles in (*draws, np.zeros(len(values)), np.full(len(values), np.pi)):
        values = dict(zip(values, angles, strict=True))
        error = np.linalg.norm(
            evolved(engine, qubits, gates, values) - oracle.final_state(qubits, gates, values)
        )
        assert error < TOLERANCE[backend.precision]
    assert len(engine.programs._kept) == 1


def test_specialised_kernels_give_the_generic_kernels_bits(backend):
    rng, qubits = np.random.default_rng(5), 11
    gates = layers(qubits, 3, rng) + oracle.random_gates(qubits, 30, rng)
    generic, specialised = VectorEngine(backend), VectorEngine(backend, repeats=ALWAYS)
    np.testing.assert_array_equal(evolved(generic, qubits, gates), evolved(specialised, qubits, gates))
    for engine, expected in ((generic, False), (specialised, True)):
        (program,) = engine.programs._kept.values()
        assert {kernel.specialised for kernel in program.kernels.values()} == {expected}


def test_many_phases_on_one_wire_are_spread_over_passes(backend):
    rng, qubits = np.random.default_rng(6), 12
    gates = [Gate("h", (qubit,)) for qubit in range(qubits)]
    for _ in range(900):
        controls = tuple((1 + np.flatnonzero(rng.random(qubits - 1) < 0.4)).tolist())
        gates.append(Gate("p", (0,), (rng.uniform(0, 6),), controls[1:], controls[:1]))
    gates.append(Gate("h", (0,)))
    bits, expected = oracle.all_bits(qubits), np.full(1 << qubits, 2 ** (-qubits / 2), complex)
    for gate in gates[qubits:-1]:
        hit = bits[:, [0, *gate.controls]].all(axis=1) & ~bits[:, list(gate.anticontrols)].any(axis=1)
        expected[hit] *= np.exp(1j * gate.params[0])
    error = evolved(VectorEngine(backend), qubits, gates) - oracle.final_state(
        qubits, gates[-1:], start=expected
    )
    assert np.linalg.norm(error) < TOLERANCE[backend.precision]


def test_single_precision_stays_normalised_over_ten_thousand_gates(device):
    state = VectorEngine(open_backend(device, "single")).start(3)
    cycle = [
        Gate("h", (0,)),
        Gate("t", (0,)),
        Gate("cx", (0, 1)),
        Gate("ry", (1,), (0.3,)),
        Gate("cx", (1, 2)),
    ]
    state.apply(Block(cycle * 2000), {})
    assert abs(np.linalg.norm(vector_of(state, 3)) ** 2 - 1) < 1e-4


def test_a_launch_settles_the_tests_on_slots_past_32():
    tuning = gpu_tuning("double", GPU_PRESETS["h100"])
    writer = ScriptWriter(34, tuning, tuple(range(34)))
    writer.apply(Structure([Gate("x", (5,), controls=(33, 20), anticontrols=(32,))]))
    ((step, _),) = writer.steps
    tests = [tuple(generic_table(step, tuning, launch << 21).words[-2:]) for launch in range(4)]
    mask, want = tests.pop(2)
    assert mask == want and mask.bit_count() == 1
    assert all(want & ~mask for mask, want in tests)
