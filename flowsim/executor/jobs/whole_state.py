"""Outputs that are no average over branches: amplitudes, entropy and the saved state."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from flowsim.circuit.gates import Matrix
from flowsim.circuit.requests import Amplitudes, Entropy, SavedState
from flowsim.codes import Code
from flowsim.devices.ledger import Claim
from flowsim.engines.entropy import von_neumann_entropy
from flowsim.engines.protocol import State
from flowsim.errors import ConfigError
from flowsim.executor.jobs.branch import Branch
from flowsim.executor.jobs.collapse import TOLERANCES
from flowsim.executor.jobs.collectors import Answer
from flowsim.executor.jobs.columns import bit_rows
from flowsim.executor.jobs.results import JobContext, RawValue
from flowsim.planner.job import Job
from flowsim.records.settings import COMPLEX_TYPE

StateRequest = Amplitudes | Entropy | SavedState


def mixture_error(name: str, request: StateRequest) -> ConfigError:
    message = f"output `{name}` needs a pure state, but noise, measurement or reset leaves a mixture here"
    instead = "ask for `probabilities`" if isinstance(request, Amplitudes) else "set `method: density_matrix`"
    help = f"{instead}, or take it `at` a snapshot that comes earlier"
    return ConfigError.of(Code.OUTPUT_UNAVAILABLE, message, request.place, help)


class WholeState:
    """Reads the one branch that holds all the probability or, of a density matrix, sums the branches."""

    def __init__(self, name: str, request: StateRequest, turn: int, job: Job, context: JobContext) -> None:
        self._name, self._request, self._job, self._context = name, request, job, context
        self._stem = f"{context.stem}-{_file_name(name)}" + ("" if request.at is None else f"-{turn}")
        self._value: RawValue | None = None
        self._mixture: Matrix | None = None
        self._claim: Claim | None = None

    def add(self, load: float, branch: Branch, state: State) -> None:
        rounding = TOLERANCES[self._job.settings.precision].distance
        if load >= 1 - rounding:
            self._value = self._read(state)
        elif self._job.settings.method == "density_matrix":
            self._mix(load, state)
        elif load > rounding:
            raise mixture_error(self._name, self._request)

    def answer(self) -> Answer:
        try:
            return self._from_mixture() if self._value is None else self._value, None
        finally:
            self.close()

    def close(self) -> None:
        self._mixture = None
        if self._claim is not None:
            self._claim.release()

    def _read(self, state: State) -> RawValue:
        if isinstance(self._request, Amplitudes):
            return state.amplitudes(bit_rows(self._request.bitstrings, self._job.circuit.qubits))
        if isinstance(self._request, Entropy):
            return np.array([state.entropy(self._request.qubits)])
        return PurePosixPath(self._stem + state.save(self._path()).suffix)

    def _mix(self, load: float, state: State) -> None:
        qubits: Sequence[int] = range(self._job.circuit.qubits)
        if isinstance(self._request, Entropy):
            qubits = self._request.qubits
        if self._mixture is None:
            self._claim = self._context.host_ledger.claim("the sum over branches", 16 << 2 * len(qubits))
            self._mixture = np.zeros((1 << len(qubits),) * 2, np.complex128)
        part = state.density_matrix(qubits)
        part *= load
        self._mixture += part

    def _from_mixture(self) -> RawValue:
        if self._mixture is None or isinstance(self._request, Amplitudes):
            raise mixture_error(self._name, self._request)
        self._mixture /= self._mixture.trace().real
        if isinstance(self._request, Entropy):
            return np.array([von_neumann_entropy(self._mixture)])
        matrix = self._mixture.astype(COMPLEX_TYPE[self._job.settings.precision], copy=False)
        np.save(f"{self._path()}.npy", matrix)
        return PurePosixPath(f"{self._stem}.npy")

    def _path(self) -> Path:
        path = self._context.folder / self._stem
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def _file_name(name: str) -> str:
    """A name that is safe on every file system, and differs for different outputs.

    >>> _file_name("final"), _file_name("../Final")
    ('final', '___Final_BB0771CB')
    """
    if re.fullmatch("[a-z0-9_]{1,60}", name):
        return name
    return f"{re.sub('[^A-Za-z0-9]', '_', name[:40])}_{hashlib.sha256(name.encode()).hexdigest()[:8].upper()}"
