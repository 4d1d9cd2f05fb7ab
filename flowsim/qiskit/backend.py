"""Qiskit's BackendV2."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CONTROL_FLOW_OP_NAMES, Store, get_control_flow_name_mapping
from qiskit.circuit.library import UnitaryGate, get_standard_gate_name_mapping
from qiskit.providers import BackendV2, JobV1, Options
from qiskit.result import Result
from qiskit.transpiler import Target

from flowsim.adapting import Simulator
from flowsim.codes import Code
from flowsim.errors import ConfigError
from flowsim.qiskit.jobs import Job, converted, described
from flowsim.version import VERSION


class BackendJob(Job, JobV1):  # type: ignore[misc]
    def __init__(self, backend: "Backend", work: Any) -> None:
        Job.__init__(self, work)
        JobV1.__init__(self, backend, self.job_id())

    def submit(self) -> None:
        """It has run already."""


class Backend(BackendV2):  # type: ignore[misc]
    """Its target is that of the backend which is its `noise_model`, or has the NoiseModel's gates."""

    def __init__(self, *, noise_model: Any = None, seed: Any = None, **keys: Any) -> None:
        super().__init__(name="flowsim", backend_version=VERSION)
        self._simulator = Simulator(keys, noise_model, seed, None)
        self._target = getattr(noise_model, "target", None) or _target(
            getattr(noise_model, "basis_gates", None)
        )

    @classmethod
    def from_backend(cls, backend: Any, **keys: Any) -> "Backend":
        return cls(noise_model=backend, **keys)

    @property
    def target(self) -> Any:
        return self._target

    @property
    def max_circuits(self) -> None:
        return None

    @classmethod
    def _default_options(cls) -> Any:
        return Options(shots=1024, memory=False, seed_simulator=None, parameter_binds=None)

    def run(self, run_input: Any, **options: Any) -> BackendJob:
        for name in options.keys() - dict(self.options).keys():
            help = f"`run` takes {', '.join(self.options)}; give the others to `Backend`"
            raise ConfigError.of(Code.USAGE, f"`run` has no option `{name}`", help=help)
        chosen = dict(self.options) | options
        circuits = [run_input] if isinstance(run_input, QuantumCircuit) else list(run_input)
        simulator = self._simulator
        if chosen["seed_simulator"] is not None:
            simulator = Simulator(simulator.keys, None, chosen["seed_simulator"], None)

        def work() -> Any:
            pairs = zip(circuits, chosen["parameter_binds"] or [{}] * len(circuits), strict=True)
            results = [
                one for circuit, binds in pairs for one in _experiments(simulator, circuit, binds, chosen)
            ]
            header = {"backend_name": self.name, "backend_version": VERSION, "job_id": "", "success": True}
            return Result.from_dict(header | {"results": results, "status": "COMPLETED"})

        return BackendJob(self, work)


def _target(basis: Sequence[str] | None) -> Any:
    """Of any width, with every qubit next to every other."""
    target, always = Target(num_qubits=None), ("measure", "reset", "delay", "store", *CONTROL_FLOW_OP_NAMES)
    for name, operation in get_standard_gate_name_mapping().items():
        if not basis or name in basis or name in always:
            target.add_instruction(operation)
    for name, kind in (get_control_flow_name_mapping() | {"store": Store, "unitary": UnitaryGate}).items():
        if not basis or name in basis or name in always:
            target.add_instruction(kind, name=name)
    return target


def _experiments(
    simulator: Simulator, circuit: Any, binds: Mapping[Any, Sequence[float]], options: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    if unbound := [one.name for one in circuit.parameters if one not in binds]:
        message = f"the circuit's parameter `{unbound[0]}` has no value"
        raise ConfigError.of(Code.UNKNOWN_NAME, message, help="assign it, or pass `parameter_binds`")
    if not circuit.num_clbits:
        raise ConfigError.of(Code.USAGE, "the circuit measures nothing", help="add `measure_all()`")
    rows = (
        np.array([binds[one] for one in circuit.parameters], np.float64).T
        if circuit.parameters
        else np.zeros((1, 0))
    )
    header = {
        "name": circuit.name,
        "metadata": circuit.metadata,
        "n_qubits": circuit.num_qubits,
        "memory_slots": circuit.num_clbits,
        "creg_sizes": [[one.name, one.size] for one in circuit.cregs],
    }
    drawn = simulator.shots(
        converted(circuit), {"bits": list(range(circuit.num_clbits))}, rows, options["shots"]
    )
    for _, shots, column in sorted(drawn, key=lambda one: one[0]):
        outcomes, which = np.unique(
            np.packbits(shots, axis=1, bitorder="little"), axis=0, return_inverse=True
        )
        texts = np.array([hex(int.from_bytes(one, "little")) for one in outcomes], object)
        memory = texts[which.ravel()].tolist()
        data = {"counts": dict(Counter(memory))} | ({"memory": memory} if options["memory"] else {})
        yield {
            "shots": len(shots),
            "success": True,
            "data": data,
            "header": header,
            "metadata": described([column]),
        }
