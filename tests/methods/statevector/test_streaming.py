"""A state in host memory that passes through the device in chunks."""

from dataclasses import replace

import numpy as np
import pytest

from flowsim.circuit.operations import Block, Gate
from flowsim.devices.cpu import CpuDevice
from flowsim.methods.registry import METHODS
from flowsim.methods.statevector.streaming.engine import StreamedEngine
from flowsim.records.text import GIB, MIB
from tests import oracle
from tests.commands import flowsim, write_config
from tests.methods.support import engine_of

DEVICES = ["cpu", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)]
WIDE = """\
circuit: {generator: quantum_volume, qubits: 31, depth: 31}
outputs: {z: {expectation: Z0}, shots: {counts: 100}}
"""


def amplitudes(state, folder):
    return np.load(state.save(folder / "state"))


@pytest.mark.parametrize("device_name", DEVICES)
@pytest.mark.parametrize(("qubits", "chunk"), [(13, 11), (15, 12)])
def test_random_gates_give_the_oracles_state_with_three_chunks_on_the_device(device, qubits, chunk, tmp_path):
    gates = oracle.random_gates(qubits, 24, np.random.default_rng(qubits))
    state = engine_of("statevector", device, chunk=chunk).start(qubits)
    for _ in range(2):
        state.apply(Block(tuple(gates)), {})
    np.testing.assert_allclose(amplitudes(state, tmp_path), oracle.final_state(qubits, gates * 2), atol=1e-12)
    assert [one.nbytes for one in state._engine._buffers] == [16 << chunk] * 3


def test_outputs_and_branches_equal_those_of_a_resident_state(tmp_path, monkeypatch):
    text = """\
device: cpu
method: statevector
circuit:
  qubits: 13
  gates:
    - repeat: 2
      gates: [{ry: all, params: 0.7}, {cx: ring}, {snapshot: t}, {reset: 12},
        {rzz: chain, params: 0.4}, {h: all}]
outputs:
  y: {expectation: X0 X12 + 0.5 Y3 Y11 - Z7, at: t}
  some: {probabilities: all, qubits: [12, 0, 5]}
  pair: {density_matrix: [1, 12]}
"""

    def numbers(name):
        (point,) = flowsim(
            "run", write_config(tmp_path, text), "--out", tmp_path / name, "--json", expect=0
        ).json["points"]
        y, some, pair = (output["value"] for output in point["outputs"].values())
        return np.hstack([y, *some.values(), np.ravel(pair)])

    resident, method, streamed = numbers("resident"), METHODS["statevector"], []
    opened, stream = method.open, StreamedEngine.stream
    monkeypatch.setattr(method, "open", lambda settings, device: opened(replace(settings, chunk=11), device))
    monkeypatch.setattr(StreamedEngine, "stream", lambda *given: streamed.append(stream(*given)))
    np.testing.assert_allclose(numbers("streamed"), resident, atol=1e-12)
    assert streamed


def plan(folder, text, machine="{cores: 16, host_memory: 128 GiB, gpu: h100}", *options, expect=0):
    (folder / "node.yaml").write_text(machine)
    return flowsim(
        "plan", write_config(folder, text), "--machine", folder / "node.yaml", *options, expect=expect
    )


@pytest.mark.slow
def test_the_plan_streams_a_state_that_passes_the_device_budget(tmp_path):
    text = WIDE + "budget: {device_memory: 10 GiB}"
    (point,) = plan(tmp_path, text, "{cores: 16, host_memory: 128 GiB, gpu: h100}", "--json").json["points"]
    assert point["device"] == "gpu:0"
    host, device = (point["memory"][space]["planned"] for space in ("host", "device"))
    assert device <= 10 * GIB and 29 * GIB < host < 36 * GIB
    assert "trips through the GPU" in plan(tmp_path, text).out


@pytest.mark.slow
def test_a_state_may_need_both_memories_if_the_card_can_span_them(tmp_path):
    text = "circuit: {generator: qft, qubits: 33}\nmethod: statevector\ndevice: gpu"
    (point,) = plan(tmp_path, text, "{cores: 16, host_memory: 120 GiB, gpu: h100}", "--json").json["points"]
    host, device = (point["memory"][space]["planned"] for space in ("host", "device"))
    assert host < 90 * GIB and 128 * GIB < host + device < 160 * GIB
    assert "P001" in plan(tmp_path, text, "{cores: 16, host_memory: 120 GiB, gpu: mi250x}", expect=3).err


def test_a_state_that_spans_both_memories_is_cleared_copied_and_read_as_one(device, tmp_path):
    if device.gpu and not device.gpu.can_span:
        pytest.skip("needs a driver for CUDA 13")
    gates = [Gate("h", (qubit,)) for qubit in range(20)] + oracle.random_gates(
        20, 30, np.random.default_rng(1)
    )
    engine, plain = (
        engine_of("statevector", device, chunk=17, resident=6 * MIB),
        engine_of("statevector", CpuDevice()),
    )
    state, truth = engine.start(20), plain.start(20)
    assert device.ledger.held >= 6 * MIB and (not device.gpu or device.host_ledger.held == 10 * MIB)
    for one in (state, truth):
        one.apply(Block(tuple(gates)), {})
    twin = state.copy()
    state.close()
    for one in (twin, twin.copy()):
        np.testing.assert_allclose(amplitudes(one, tmp_path), amplitudes(truth, tmp_path), atol=1e-12)


def test_a_state_that_fits_the_card_is_not_streamed(tmp_path):
    assert "through the GPU" not in plan(tmp_path, WIDE).out


def test_a_state_that_fits_neither_memory_is_refused(tmp_path):
    text = WIDE + "method: statevector\ndevice: gpu\nbudget: {device_memory: 10 GiB, host_memory: 16 GiB}"
    assert "P001" in plan(tmp_path, text, expect=3).err


@pytest.mark.gpu
def test_a_run_over_its_device_budget_equals_the_resident_one(tmp_path):
    text = WIDE.replace("31", "27") + "device: gpu\nmethod: statevector\n"
    resident, streamed = (
        flowsim("run", write_config(tmp_path, own), "--out", tmp_path / name, "--json", expect=0).json[
            "points"
        ][0]
        for name, own in (("resident", text), ("streamed", text + "budget: {device_memory: 2 GiB}"))
    )
    assert streamed["outputs"]["z"]["value"] == pytest.approx(resident["outputs"]["z"]["value"], abs=1e-11)
