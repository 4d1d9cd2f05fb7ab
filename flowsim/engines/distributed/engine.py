"""The engine as rank 0 sees it: each call is an order to all ranks."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from flowsim.circuit.block import Block
from flowsim.circuit.expression import Values
from flowsim.circuit.gates import Matrix
from flowsim.circuit.pauli import PauliString
from flowsim.devices.cpu import CpuDevice
from flowsim.devices.device import Device
from flowsim.devices.gpu import GpuDevice
from flowsim.devices.ledger import Ledger
from flowsim.engines.distributed.crew import Handle, crew
from flowsim.engines.distributed.link import Link
from flowsim.engines.distributed.machines import own_gpu
from flowsim.engines.distributed.shard import Shard
from flowsim.engines.protocol import Outcomes
from flowsim.engines.statevector.engine import open_engine as open_vector_engine
from flowsim.records.settings import EngineSettings


class RankEngine:
    """What each rank holds of the engine."""

    def __init__(self, settings: EngineSettings, device: Device) -> None:
        self.vectors = open_vector_engine(settings, device)
        self.link = Link(crew().world, self.vectors.backend)
        self._stack = ExitStack()
        self._stack.callback(self.vectors.close)
        self._stack.enter_context(threadpool_limits(device.threads))

    def start(self, qubits: int, initial_state: Path | None) -> Shard:
        return Shard.start(self.vectors, self.link, qubits, initial_state)

    def wait(self) -> None:
        self.vectors.wait()

    def close(self) -> None:
        self._stack.close()


class SpreadState:
    truncation = None
    truncated = False
    distance = 0.0

    def __init__(self, shards: Handle) -> None:
        self._shards = shards

    def apply(self, block: Block, values: Values) -> None:
        # The gates travel once, and every rank keeps them for as long as this block lives.
        if Handle not in block.derived:
            block.derived[Handle] = crew().make(Block, block.gates)
        crew().order(Shard.apply, self._shards, block.derived[Handle], dict(values))

    def apply_operator(self, matrix: Matrix, qubits: Sequence[int]) -> None:
        crew().order(Shard.apply_operator, self._shards, matrix, qubits)

    def copy(self) -> SpreadState:
        return SpreadState(crew().make(Shard.copy, self._shards))

    def close(self) -> None:
        crew().tidy(Shard.close, self._shards)

    def density_matrix(self, qubits: Sequence[int]) -> Matrix:
        return crew().order(Shard.density_matrix, self._shards, qubits)

    def expectations(self, strings: Sequence[PauliString]) -> NDArray[np.float64]:
        return crew().order(Shard.expectations, self._shards, strings)

    def probabilities(self, qubits: Sequence[int], bits: NDArray[np.uint8]) -> NDArray[np.float64]:
        return crew().order(Shard.probabilities, self._shards, qubits, bits)

    def distribution(self, qubits: Sequence[int], floor: float) -> Outcomes:
        return crew().order(Shard.distribution, self._shards, qubits, floor)

    def sample(self, qubits: Sequence[int], shots: int, rng: np.random.Generator) -> Outcomes:
        return crew().order(Shard.sample, self._shards, qubits, shots, Handle(rng))

    def amplitudes(self, bits: NDArray[np.uint8]) -> NDArray[np.complex128]:
        return crew().order(Shard.amplitudes, self._shards, bits)

    def entropy(self, qubits: Sequence[int]) -> float:
        return crew().order(Shard.entropy, self._shards, qubits)

    def save(self, stem: Path) -> Path:
        return crew().order(Shard.save, self._shards, stem)

    def times(self, strings: Sequence[PauliString], coefficients: Sequence[float]) -> SpreadState:
        return SpreadState(crew().make(Shard.times, self._shards, strings, coefficients))

    def overlaps(self, ket: SpreadState, strings: Sequence[PauliString]) -> NDArray[np.complex128]:
        return crew().order(Shard.overlaps, self._shards, ket._shards, strings)


class SpreadEngine:
    def __init__(self, engines: Handle) -> None:
        self._engines = engines

    def start(self, qubits: int, initial_state: Path | None = None) -> SpreadState:
        return SpreadState(crew().make(RankEngine.start, self._engines, qubits, initial_state))

    def wait(self) -> None:
        # An order ends only when every rank has ended it, which on the CPU is all that there is to wait for.
        if self._engines.value.vectors.backend.device.gpu:
            crew().order(RankEngine.wait, self._engines)

    @property
    def compile_seconds(self) -> float:
        return float(self._engines.value.vectors.compile_seconds)

    def close(self) -> None:
        crew().tidy(RankEngine.close, self._engines)


def _open(settings: EngineSettings, device: Device | None, threads: int, *ledgers: Ledger) -> RankEngine:
    """The other ranks make a device like rank 0's, under copies of its ledgers. A GPU has two."""
    if device is None:
        device = GpuDevice(own_gpu(), threads, *ledgers) if ledgers[1:] else CpuDevice(threads, *ledgers)
    return RankEngine(settings, device)


def open_engine(settings: EngineSettings, device: Device) -> SpreadEngine:
    """On rank 0, while the others `serve`."""
    ledgers = [device.ledger, device.host_ledger] if device.gpu else [device.ledger]
    return SpreadEngine(crew().make(_open, settings, Handle(device), device.threads, *ledgers))
