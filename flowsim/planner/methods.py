"""Which methods can give a point's outputs, and the order in which `method: auto` tries them."""

from typing import NamedTuple

from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Reset, walk
from flowsim.circuit.requests import (
    Amplitudes,
    Counts,
    Entropy,
    Expectation,
    Probabilities,
    Request,
    SavedState,
)
from flowsim.codes import Code
from flowsim.config.point import Point
from flowsim.errors import ConfigError, Diagnostic
from flowsim.records.settings import Method

NOUNS: dict[Method, str] = {
    "statevector": "a state vector",
    "density_matrix": "a density matrix",
    "mps": "an MPS",
}

_EXACT_COLLAPSES = 12
"""More measurements and resets than this may give more branches than are followed exactly."""
_CHEAP_DENSITY_QUBITS = 10


class Candidate(NamedTuple):
    method: Method
    reason: str


def candidates(point: Point, kept: Method | None, ranks: int) -> list[Candidate]:
    """The methods to try, best first. Raises ConfigError if none can give the outputs."""
    if point.method != "auto":
        wanted = [Candidate(point.method, f"the config states `method: {point.method}`")]
    elif kept:
        wanted = [Candidate(kept, f"the earlier run chose {NOUNS[kept]}")]
    elif ranks > 1:
        wanted = [Candidate("statevector", "a state vector is what ranks can share")]
    else:
        wanted = _preferences(point)
    if ranks > 1 and wanted[0].method != "statevector":
        message = f"only a state vector can be spread over ranks, not {NOUNS[wanted[0].method]}"
        raise ConfigError.of(
            Code.RANKS, message, point.place, "set `method: statevector`, or use one process"
        )
    if ranks > 1 and point.engine != "native":
        message = f"only the native engine can be spread over ranks, not `engine: {point.engine}`"
        raise ConfigError.of(Code.RANKS, message, point.place, "set `engine: native`, or use one process")
    able = [candidate for candidate in wanted if not _unavailable(point, candidate.method)]
    if not able:
        raise ConfigError(*_unavailable(point, wanted[0].method))
    return able


def able_methods(point: Point) -> list[Method]:
    """Those that can give the point's outputs."""
    return [method for method in NOUNS if not _unavailable(point, method)]


def _preferences(point: Point) -> list[Candidate]:
    flow = flow_of(point.circuit)
    mixed = [request for request in point.outputs.values() if flow.is_mixture(request.at)]
    averaged = any(isinstance(request, Expectation | Probabilities) for request in mixed)
    how = "is exact"
    if flow.channels and mixed:
        how = "follows the noise by trajectories" if averaged else "draws the noisy shots most cheaply"
    pure = [
        Candidate("statevector", f"a state vector {how}, and it fits"),
        Candidate("mps", "an MPS is used, which is exact while entanglement stays low"),
    ]
    if any(isinstance(request, SavedState | Entropy) for request in mixed):
        return [Candidate("density_matrix", "only a density matrix holds a mixed state"), *pure]
    if averaged and (flow.channels or _resets_often(point)):
        return [Candidate("density_matrix", "a density matrix gives the mixture exactly, and it fits"), *pure]
    shots = sum(request.shots for request in mixed if isinstance(request, Counts))
    # Each outcome of a mid-circuit measurement would take a density matrix of its own.
    if flow.channels and not flow.collapses and shots >= 1 << point.circuit.qubits:
        return [Candidate("density_matrix", "a density matrix costs less than a trajectory a shot"), *pure]
    return pure


def _resets_often(point: Point) -> bool:
    """A reset splits a pure state into branches, but leaves a density matrix as one."""
    flow = flow_of(point.circuit)
    if flow.collapses <= _EXACT_COLLAPSES or point.circuit.qubits > _CHEAP_DENSITY_QUBITS:
        return False
    return any(isinstance(operation, Reset) for operation in walk(flow.body))


def _unavailable(point: Point, method: Method) -> list[Diagnostic]:
    noisy = flow_of(point.circuit).noisy_moments
    findings = []
    for name, request in point.outputs.items():
        if refusal := _why_not(request, method, request.at in noisy):
            cause, advice = refusal
            message = f"output `{name}` cannot be given: {cause}"
            findings.append(
                Diagnostic(Code.OUTPUT_UNAVAILABLE, message, request.place or point.place, advice)
            )
    return findings


def _why_not(request: Request, method: Method, is_noisy: bool) -> tuple[str, str] | None:
    if isinstance(request, Amplitudes) and is_noisy:
        return "noise leaves a mixture, which has no amplitudes", "ask for `probabilities`, or remove `noise`"
    if isinstance(request, Amplitudes) and method == "density_matrix":
        return "a density matrix has no amplitudes", "ask for `probabilities`, or set `method: statevector`"
    if isinstance(request, SavedState | Entropy) and is_noisy and method != "density_matrix":
        return f"noise leaves a mixture, which {NOUNS[method]} cannot hold", "set `method: density_matrix`"
    return None
