"""Runs each method on each device of this machine against known answers."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flowsim.circuit.operations import Circuit, Gate
from flowsim.circuit.pauli import PauliString, PauliSum
from flowsim.devices.cpu import CpuDevice
from flowsim.devices.device import Device
from flowsim.devices.gpu import GpuDevice
from flowsim.devices.kernels import Launch
from flowsim.doctor.inventory import Inventory
from flowsim.methods.method import Method, Target
from flowsim.methods.registry import METHODS
from flowsim.methods.runner import Context, Settings, Task
from flowsim.methods.statevector.engine import open_backend
from flowsim.methods.statevector.method import StateVector
from flowsim.outputs.amplitudes import Amplitudes
from flowsim.outputs.counts import Counts
from flowsim.outputs.entropy import Entropy, spectrum_entropy
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.probabilities import Probabilities
from flowsim.outputs.request import Request
from flowsim.outputs.tables import Outcomes
from flowsim.records.machine import Gpu
from flowsim.records.plan import Space
from flowsim.records.settings import EngineName, Precision
from flowsim.workflow.faults import as_flowsim_error

_TOLERANCE: dict[Precision, float] = {"double": 1e-10, "single": 1e-3}
_ROOM: dict[Space, int] = {"host": 1 << 29, "device": 1 << 31}
_QUBITS = 16
"""A state vector of this width spans several tiles."""
_SHOTS, _SIGMAS = 2000, 5
_ENDLESS = 1 << 60
"""So many repeats make specialised kernels pay."""


class Observation(NamedTuple):
    name: str
    found: ArrayLike
    expected: ArrayLike
    sampling_error: float = 0.0
    """Allowed on top of rounding."""


@dataclass(frozen=True)
class Result:
    device: str
    test: str
    precision: Precision
    status: Literal["ok", "failed"]
    seconds: float
    message: str = ""
    help: str = ""


@dataclass(frozen=True)
class SelfTest:
    gpu: Gpu | None
    name: str
    precision: Precision
    readings: Callable[[Device], Iterator[Observation]]

    def run(self) -> Result:
        started, message, help = time.perf_counter(), "", ""
        try:
            readings = list(self.readings(GpuDevice(self.gpu) if self.gpu else CpuDevice()))
            if message := "; ".join(filter(None, map(self._miss, readings))):
                help = "do not trust this engine here; report this with the output of `flowsim doctor --json`"
        except Exception as fault:
            finding = as_flowsim_error(fault).diagnostics[0]
            message, help = finding.message, finding.help
        device, seconds = f"gpu:{self.gpu.index}" if self.gpu else "cpu", time.perf_counter() - started
        return Result(
            device, self.name, self.precision, "failed" if message else "ok", seconds, message, help
        )

    def _miss(self, reading: Observation) -> str:
        error = np.abs(np.subtract(reading.found, reading.expected)).max()
        is_close = error <= _TOLERANCE[self.precision] + reading.sampling_error
        return "" if is_close else f"{reading.name} wrong by {error:.2g}"


def self_tests(inventory: Inventory) -> Iterator[SelfTest]:
    for gpu in (None, *inventory.machine.gpus):
        has_cuquantum = gpu and gpu.platform == "cuda" and not inventory.lacks("cuQuantum")
        engines: list[EngineName] = ["native", "cuquantum"] if has_cuquantum else ["native"]
        for precision in get_args(Precision):
            for engine, method in product(engines, METHODS.values()):
                if (method.has_gpu_code or not gpu) and (method.has_cuquantum or engine == "native"):
                    settings = Settings(engine, precision, method.Options and method.Options())
                    yield SelfTest(
                        gpu, f"{method.name}, {engine}", precision, partial(_known_state, method, settings)
                    )
            settings = Settings(precision=precision, repeats=_ENDLESS)
            yield SelfTest(
                gpu, "specialised kernels", precision, partial(_known_state, StateVector(), settings)
            )
        if gpu:
            yield SelfTest(gpu, "largest launch", "single", _largest_launch)


def _largest_launch(device: Device) -> Iterator[Observation]:
    """Weighs more leaves than a launch has blocks, so the grid is the largest there is and must stride."""
    leaves = 2 * Launch.over(1 << 62, threads=256).blocks
    reals = (np.arange(2 * leaves) % 251).astype(np.float32)
    with closing(open_backend(device, "single")) as backend:
        weights = backend.leaf_weights(device.xp.asarray(reals), leaves, leaf_bits=0)
    yield Observation("the blocks' sums", weights, reals[::2] ** 2 + reals[1::2] ** 2)


def _known_state(method: Method, settings: Settings, device: Device) -> Iterator[Observation]:
    """Qubit k is turned to polar angle `theta[k]` and azimuth `phi[k]`, and CZs join neighbours.

    A method that refuses such angles gets right angles.
    """
    width = _QUBITS // method.copies
    theta, phi = np.linspace(0.6, 2.4, width), np.linspace(0.3, 5.1, width)
    if any(method.refuses(Task(_graph_state(theta, phi), {}), settings, {})):
        theta, phi = (np.round(angles / (np.pi / 2)) * (np.pi / 2) for angles in (theta, phi))
    circuit, known = _graph_state(theta, phi), _closed_forms(theta, phi)
    requests = {
        name: request
        for name, (request, *_) in known.items()
        if not any(method.refuses(Task(circuit, {name: request}), settings, {}))
    }
    task = Task(circuit, requests)
    if method.Options:
        settings = method.estimate([task], settings, Target(device.gpu, device.threads, _ROOM)).settings
    with closing(method.open(settings, device)) as runner:
        answers = runner.answer(task, {}, 0, Context()).outputs
    for name, answer in answers.items():
        (value,), (_, expected, scale) = answer.values, known[name]
        if isinstance(value, Outcomes):
            yield Observation(
                name, value.weights @ value.bits() / _SHOTS, expected, _SIGMAS * 0.5 / _SHOTS**0.5
            )
        else:
            yield Observation(name, np.asarray(value) * scale, expected * scale)


def _graph_state(theta: NDArray[np.float64], phi: NDArray[np.float64]) -> Circuit:
    turns = enumerate(zip(theta.tolist(), phi.tolist(), strict=True))
    gates = [Gate("u", (qubit,), (*angles, 0.0)) for qubit, angles in turns]
    return Circuit(len(theta), (*gates, *(Gate("cz", (qubit, qubit + 1)) for qubit in range(len(theta) - 1))))


def _closed_forms(
    theta: NDArray[np.float64], phi: NDArray[np.float64]
) -> dict[str, tuple[Request, Any, float]]:
    """Requests, their answers, and factors that bring those to about 1, lest a tolerance pass zeros."""
    qubits, middle, z = tuple(range(len(theta))), len(theta) // 2, np.cos(theta)
    coherence = (
        np.sin(theta) * np.exp(1j * phi) * np.concatenate([[1], z[:-1]]) * np.concatenate([z[1:], [1]])
    )
    paulis = tuple(
        PauliSum((PauliString.of([(qubit, letter)]),), (1.0,)) for letter in "XYZ" for qubit in qubits
    )
    # Only one CZ crosses the cut.
    concurrence = np.sin(theta[middle - 1 : middle + 1]).prod()
    entropy = spectrum_entropy((1 + np.array([1, -1]) * np.sqrt(1 - concurrence**2)) / 2)
    bits = np.random.default_rng(0).random((64, len(qubits))) < (1 - z) / 2
    texts = tuple("".join(map(str, row)) for row in bits.astype(int))
    factors = np.where(bits, np.sin(theta / 2) * np.exp(1j * phi), np.cos(theta / 2))
    amplitudes = factors.prod(axis=1) * (-1.0) ** (bits[:, 1:] & bits[:, :-1]).sum(axis=1)
    largest = float(abs(amplitudes).max())
    return {
        "Pauli expectations": (
            Expectation(paulis, True),
            np.concatenate([coherence.real, coherence.imag, z]),
            1,
        ),
        "an entropy": (Entropy(qubits[:middle]), entropy, 1),
        "probabilities": (Probabilities(texts, qubits=qubits), abs(amplitudes) ** 2, largest**-2),
        "amplitudes": (Amplitudes(texts), amplitudes, 1 / largest),
        "samples": (Counts(_SHOTS, qubits=qubits), (1 - z) / 2, 1),
    }
