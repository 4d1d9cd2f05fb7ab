"""Makes matrix product states on one device."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from flowsim.circuit.io import state_files
from flowsim.circuit.operations import Circuit
from flowsim.devices.device import Device
from flowsim.methods.mps import sizes, wide
from flowsim.methods.mps.algebra.base import Algebra
from flowsim.methods.mps.algebra.cpu import CpuAlgebra
from flowsim.methods.mps.algebra.cuda import CudaAlgebra
from flowsim.methods.mps.algebra.gpu import GpuAlgebra
from flowsim.methods.mps.chain import Chain
from flowsim.methods.mps.factoring import GRAM_FLOOR
from flowsim.methods.mps.layer import Splitter
from flowsim.methods.mps.ordering import ordering_of
from flowsim.methods.mps.routing import Router
from flowsim.methods.mps.state import MpsState
from flowsim.methods.mps.truncation import Rule
from flowsim.methods.runner import Settings
from flowsim.methods.stateful.hamiltonian import Hamiltonian
from flowsim.records.results import GroundStateSearch
from flowsim.records.settings import COMPLEX_TYPE


class MpsEngine:
    state_type = MpsState

    def __init__(self, settings: Settings, splitter: Splitter) -> None:
        self.splitter, self._algebra = splitter, splitter.algebra
        self.settings = settings

    @property
    def layout(self) -> str:
        splitter, settings = self.splitter, self.settings
        return f"{type(splitter).__name__} {splitter.driver} {settings.precision} {Rule.of(settings)}"

    def start(self, qubits: int, initial_state: Path | None = None) -> MpsState:
        return self._start(qubits, initial_state, Rule.of(self.settings))

    def ground_state(
        self,
        circuit: Circuit,
        hamiltonian: Hamiltonian,
        tick: Callable[[float], None],
        rule: Rule | None = None,
    ) -> tuple[MpsState, GroundStateSearch]:
        from flowsim.methods.mps.hamiltonians.ground import GroundSearch

        assert circuit.ground_state
        chain, order = (
            self._zeros(circuit.qubits, rule or Rule.of(self.settings)),
            ordering_of(circuit).qubits,
        )
        is_stated, limit = self.settings.options.cutoff is not None, circuit.ground_state.max_iterations
        with self._algebra.at_work():
            self._algebra.workspace.release()
            search = GroundSearch(chain, order, hamiltonian, is_stated, limit).run(tick)

        def restart(rule: Rule) -> MpsState:
            return self.ground_state(circuit, hamiltonian, lambda _: tick(1.0), rule)[0]

        return MpsState(Router(chain, order), self.settings, False, restart), search

    def _zeros(self, qubits: int, rule: Rule) -> Chain:
        zero = self._algebra.upload(np.array([1, 0], np.complex128).reshape(1, 2, 1))
        return Chain(self.splitter, rule, [self._algebra.kept(zero, self.splitter.dtype)] * qubits)

    def _start(self, qubits: int, initial_state: Path | None, rule: Rule) -> MpsState:
        chain, order = self._zeros(qubits, rule), tuple(range(qubits))
        with self._algebra.at_work():
            if initial_state and state_files.is_chain(initial_state):
                order = self._load_chain(chain, initial_state)
            elif initial_state:
                self._load_vector(chain, initial_state)
        restart = partial(self._start, qubits, initial_state)
        return MpsState(Router(chain, order), self.settings, initial_state is None, restart)

    def wait(self) -> None:
        self._algebra.device.wait()

    @property
    def compile_seconds(self) -> float:
        return self._algebra.compile_seconds

    def close(self) -> None:
        self.splitter.close()

    def _load_chain(self, chain: Chain, path: Path) -> tuple[int, ...]:
        """The file need not be canonical, and bonds past the cap are cut and accounted for."""
        qubits, outline = len(chain.tensors), state_files.read_outline(path)
        if len(outline.order) != qubits:
            raise state_files.bad_state(path, f"it has {len(outline.order)} qubits, and the circuit {qubits}")
        with self._algebra.device.holding(sizes.chain_file(max(outline.bonds))):
            for site, tensor in enumerate(state_files.read_tensors(path)):
                chain.store(site, self._algebra.upload(tensor))
        chain.spoil(0, qubits - 1)
        state_files.check_norm(path, math.exp(min(chain.normalise(0), 700)))
        for site in range(qubits - 1):
            chain.record(site, chain.diagonalise(site, chain.rule))
        chain.weighted_to = qubits
        return outline.order

    def _load_vector(self, chain: Chain, path: Path) -> None:
        qubits = len(chain.tensors)
        vector = state_files.read_vector(path, qubits)
        with self._algebra.device.holding(sizes.vector_file(qubits)):
            # The vector's lowest bit is qubit 0, and the chain's highest.
            by_site = np.array(vector.reshape((2,) * qubits).T, np.complex128, order="C").reshape(1, -1, 1)
            del vector
            norm = math.sqrt(np.vdot(by_site, by_site).real)
            state_files.check_norm(path, norm)
            by_site /= norm
            wide.spread(chain, 0, self._algebra.upload(by_site))


def open_algebra(device: Device) -> Algebra:
    if device.gpu is None:
        return CpuAlgebra(device)
    return CudaAlgebra(device) if device.gpu.platform == "cuda" else GpuAlgebra(device)


def open_engine(settings: Settings, device: Device) -> MpsEngine:
    algebra, driver = open_algebra(device), settings.options.svd
    if driver == "auto" and Rule.of(settings).cutoff < GRAM_FLOOR:
        # Chosen here, so that batches leave room for the SVD's own workspace.
        driver = algebra.svd_drivers[0]
    return MpsEngine(settings, Splitter(algebra, driver, COMPLEX_TYPE[settings.precision]))
