"""The engine as rank 0 sees it: each call is an order to all ranks."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from flowsim.circuit.expression import Values
from flowsim.circuit.gates import Matrix
from flowsim.circuit.operations import Block
from flowsim.circuit.pauli import PauliString
from flowsim.devices.cpu import CpuDevice
from flowsim.devices.device import Device
from flowsim.devices.gpu import GpuDevice
from flowsim.devices.ledger import Ledger
from flowsim.methods.runner import Settings
from flowsim.methods.statevector.engine import open_engine as open_vector_engine
from flowsim.methods.statevector.mpi.layout import local_qubits
from flowsim.methods.statevector.mpi.link import Link, exchange_buffers
from flowsim.methods.statevector.mpi.machines import own_gpu
from flowsim.methods.statevector.mpi.orders import Handle, rank_group
from flowsim.methods.statevector.mpi.shard import Shard
from flowsim.outputs.tables import Outcomes


class RankEngine:
    """What each rank holds of the engine."""

    def __init__(self, settings: Settings, device: Device) -> None:
        self.vectors = open_vector_engine(settings, device)
        self.link = Link(rank_group().world, self.vectors.backend)
        self._stack, self._may_exchange = ExitStack(), False
        self._stack.callback(self.vectors.close)
        self._stack.enter_context(threadpool_limits(device.threads))

    def start(self, qubits: int, initial_state: Path | None) -> Shard:
        if not self._may_exchange:
            backend, width = self.vectors.backend, local_qubits(qubits, self.link.world.size)
            buffers = exchange_buffers(width, backend.tuning, backend.precision, bool(backend.device.gpu))
            self._stack.enter_context(backend.device.holding(*buffers))
            self._may_exchange = True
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
            block.derived[Handle] = rank_group().make(Block, block.gates)
        rank_group().order(Shard.apply, self._shards, block.derived[Handle], dict(values))

    def apply_operator(self, matrix: Matrix, qubits: Sequence[int]) -> None:
        rank_group().order(Shard.apply_operator, self._shards, matrix, qubits)

    def copy(self) -> SpreadState:
        return SpreadState(rank_group().make(Shard.copy, self._shards))

    def close(self) -> None:
        rank_group().tidy(Shard.close, self._shards)

    def density_matrix(self, qubits: Sequence[int]) -> Matrix:
        return rank_group().order(Shard.density_matrix, self._shards, qubits)

    def expectations(self, strings: Sequence[PauliString]) -> NDArray[np.float64]:
        return rank_group().order(Shard.expectations, self._shards, strings)

    def probabilities(self, qubits: Sequence[int], bits: NDArray[np.uint8]) -> NDArray[np.float64]:
        return rank_group().order(Shard.probabilities, self._shards, qubits, bits)

    def distribution(self, qubits: Sequence[int], floor: float) -> Outcomes:
        return rank_group().order(Shard.distribution, self._shards, qubits, floor)

    def sample(self, qubits: Sequence[int], shots: int, rng: np.random.Generator) -> Outcomes:
        return rank_group().order(Shard.sample, self._shards, qubits, shots, Handle(rng))

    def amplitudes(self, bits: NDArray[np.uint8]) -> NDArray[np.complex128]:
        return rank_group().order(Shard.amplitudes, self._shards, bits)

    def entropy(self, qubits: Sequence[int], order: float = 1) -> float:
        return rank_group().order(Shard.entropy, self._shards, qubits, order)

    def fidelity(self, pure: SpreadState) -> float:
        return float(abs(pure.overlaps(self, [PauliString()])[0]) ** 2)

    def save(self, stem: Path) -> Path:
        return rank_group().order(Shard.save, self._shards, stem)

    def times(self, strings: Sequence[PauliString], coefficients: Sequence[float]) -> SpreadState:
        return SpreadState(rank_group().make(Shard.times, self._shards, strings, coefficients))

    def overlaps(self, ket: SpreadState, strings: Sequence[PauliString]) -> NDArray[np.complex128]:
        return rank_group().order(Shard.overlaps, self._shards, ket._shards, strings)


class SpreadEngine:
    def __init__(self, engines: Handle) -> None:
        self._engines = engines

    def start(self, qubits: int, initial_state: Path | None = None) -> SpreadState:
        return SpreadState(rank_group().make(RankEngine.start, self._engines, qubits, initial_state))

    def wait(self) -> None:
        # An order ends only when every rank has ended it, which on the CPU is all that there is to wait for.
        if self._engines.value.vectors.backend.device.gpu:
            rank_group().order(RankEngine.wait, self._engines)

    @property
    def compile_seconds(self) -> float:
        return float(self._engines.value.vectors.compile_seconds)

    def close(self) -> None:
        rank_group().tidy(RankEngine.close, self._engines)


def _open(settings: Settings, device: Device | None, threads: int, *ledgers: Ledger) -> RankEngine:
    """The other ranks make a device like rank 0's, under copies of its ledgers. A GPU has two."""
    if device is None:
        device = GpuDevice(own_gpu(), threads, *ledgers) if ledgers[1:] else CpuDevice(threads, *ledgers)
    return RankEngine(settings, device)


def open_engine(settings: Settings, device: Device) -> SpreadEngine:
    """On rank 0, while the others `serve`."""
    ledgers = [device.ledger, device.host_ledger] if device.gpu else [device.ledger]
    return SpreadEngine(rank_group().make(_open, settings, Handle(device), device.threads, *ledgers))
