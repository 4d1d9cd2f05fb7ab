"""The device. Tapes that differ only in their angles run as one batch, as a parameter shift's do."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from numpy.typing import NDArray
from pennylane.devices import preprocess
from pennylane.devices.modifiers import simulator_tracking, single_tape_support

from flowsim.adapting import ANGLES, Simulator
from flowsim.pennylane import circuits
from flowsim.pennylane.circuits import Step
from flowsim.pennylane.measurements import Question, as_paulis, output_of, reading_of

NAME = "flowsim.qubit"


class _Run(NamedTuple):
    """What tapes must have in common to share a call."""

    steps: tuple[Step, ...]
    qubits: int
    questions: tuple[Question, ...]


@qml.transform  # type: ignore[untyped-decorator]
def _expand_other_batches(tape: Any) -> Any:
    """A batch of angles stays one tape. One of matrices, states or observables becomes many."""
    others = [*(one for one in tape.operations if not circuits.is_symbolic(one)), *tape.observables]
    if tape.batch_size is not None and (
        tape.shots or any(getattr(one, "batch_size", None) for one in others)
    ):
        return qml.transforms.broadcast_expand(tape)
    return (tape,), _only


@qml.transform  # type: ignore[untyped-decorator]
def _split_for_shots(tape: Any) -> Any:
    return qml.transforms.split_non_commuting(tape) if tape.shots else ((tape,), _only)


def _only(results: Sequence[Any]) -> Any:
    return results[0]


def _has_adjoint(tape: Any) -> bool:
    """Expectations of fixed observables, in a circuit with neither channels nor measurements."""
    return (
        not tape.shots
        and all(
            isinstance(one, qml.measurements.ExpectationMP)
            and as_paulis(one.obs) is not None
            and not any(map(qml.math.requires_grad, one.obs.data))
            for one in tape.measurements
        )
        and not any(
            isinstance(one, qml.operation.Channel)
            or (
                one.grad_method is None
                and not one.has_decomposition
                and any(map(qml.math.requires_grad, one.data))
            )
            for one in tape.operations
        )
    )


@simulator_tracking
@single_tape_support
class FlowsimQubit(qml.devices.Device):  # type: ignore[misc]
    """Takes the keys of a config, such as `device` and `budget`, and `noise_model` and `tolerance`."""

    def __init__(
        self,
        wires: Any = None,
        shots: Any = None,
        *,
        seed: Any = "global",
        noise_model: Any = None,
        tolerance: float | None = None,
        **keys: Any,
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        seed = np.random.randint(1 << 30) if isinstance(seed, str) else seed
        self._simulator = Simulator(keys, noise_model, seed, tolerance)

    @property
    def name(self) -> str:
        return NAME

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        is_asked = execution_config is None or execution_config.gradient_method in ("adjoint", "best")
        return is_asked and (circuit is None or _has_adjoint(circuit))

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> Any:
        config = config or qml.devices.ExecutionConfig()
        if config.mcm_config.mcm_method not in (None, "deferred"):
            raise qml.exceptions.DeviceError(
                f"{NAME} defers mid-circuit measurements: leave `mcm_method` out"
            )
        config = replace(config, mcm_config=replace(config.mcm_config, mcm_method="deferred"))
        if config.gradient_method not in ("adjoint", "best") or not self.supports_derivatives(
            config, circuit
        ):
            return config
        at_once = config.grad_on_execution is not False
        return replace(config, gradient_method="adjoint", use_device_gradient=True, grad_on_execution=at_once)

    def preprocess_transforms(self, execution_config: Any = None) -> Any:
        is_adjoint = execution_config is not None and execution_config.gradient_method == "adjoint"
        pipeline = qml.CompilePipeline()
        pipeline.add_transform(qml.defer_measurements, allow_postselect=False)
        pipeline.add_transform(
            preprocess.decompose,
            stopping_condition=circuits.is_differentiable if is_adjoint else circuits.is_supported,
            skip_initial_state_prep=False,
            device_wires=self.wires,
            target_gates={*circuits.NAMES, "QubitUnitary"},
            name=NAME,
        )
        pipeline.add_transform(preprocess.device_resolve_dynamic_wires, wires=self.wires, allow_resets=False)
        pipeline.add_transform(preprocess.validate_device_wires, self.wires, name=NAME)
        pipeline.add_transform(preprocess.validate_measurements, name=NAME)
        pipeline.add_transform(_split_for_shots)
        pipeline.add_transform(qml.transforms.broadcast_expand if is_adjoint else _expand_other_batches)
        return pipeline

    def execute(self, circuits: Sequence[Any], execution_config: Any = None) -> tuple[Any, ...]:
        analytic = iter(self._analytic([tape for tape in circuits if not tape.shots], gradient=False)[0])
        sampled = iter(self._sampled([tape for tape in circuits if tape.shots]))
        return tuple(next(sampled if tape.shots else analytic) for tape in circuits)

    def execute_and_compute_derivatives(self, circuits: Sequence[Any], execution_config: Any = None) -> Any:
        return self._analytic(circuits, gradient=True)

    def compute_derivatives(self, circuits: Sequence[Any], execution_config: Any = None) -> Any:
        return self._analytic(circuits, gradient=True)[1]

    def _numbers(self, tape: Any) -> dict[Any, int]:
        wires = self.wires or tape.wires or [0]
        if not self.wires and set(wires) == set(range(len(wires))):
            wires = sorted(wires)
        return {wire: number for number, wire in enumerate(wires)}

    def _analytic(self, tapes: Sequence[Any], gradient: bool) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        members: dict[_Run, list[tuple[NDArray[np.float64], int, list[tuple[int, Any]]]]] = defaultdict(list)
        for index, tape in enumerate(tapes):
            for run, rows, readers in self._runs(tape):
                members[run].append((rows, index, readers))
        values: list[list[Any]] = [[None] * len(tape.measurements) for tape in tapes]
        slopes: list[list[Any]] = [[np.zeros(0)] * len(tape.measurements) for tape in tapes]
        for run, own in members.items():
            table = np.concatenate([rows for rows, _, _ in own])
            outputs = {
                f"o{at}": output_of(one, self._simulator.tolerance) for at, one in enumerate(run.questions)
            }
            is_mixed = "noise" in self._simulator.keys or any(step.name == "kraus" for step in run.steps)
            whole = {"method": "density_matrix" if is_mixed else "statevector"}
            columns = self._simulator.evaluate(
                circuits.circuit_of(run.steps, run.qubits),
                outputs,
                table,
                gradient and table.size > 0,
                **(whole if Question("state", True) in run.questions else {}),
            )
            start = 0
            for rows, index, readers in own:
                for name, (place, result) in zip(outputs, readers, strict=True):
                    column = columns[name]
                    found = [
                        result(column.value[row % len(column.value)])
                        for row in range(start, start + len(rows))
                    ]
                    values[index][place] = found[0] if tapes[index].batch_size is None else np.array(found)
                    if column.gradient:
                        slopes[index][place] = column.gradient[ANGLES][start]
                start += len(rows)
        return tuple(map(_packed, values)), tuple(map(_jacobian, tapes, slopes)) if gradient else ()

    def _runs(self, tape: Any) -> Iterator[tuple[_Run, NDArray[np.float64], list[tuple[int, Any]]]]:
        """Measurements that need the same rotations share a run."""
        numbers, groups = self._numbers(tape), defaultdict[Hashable, list[Any]](list)
        for place, measurement in enumerate(tape.measurements):
            reading = reading_of(measurement, numbers, self._simulator.keys.get("bit_order"))
            groups[tuple(one.hash for one in reading.rotations)].append((place, reading))
        for group in groups.values():
            operations = [*tape.operations, *_decomposed(group[0][1].rotations)]
            steps = tuple([circuits.step_of(one, numbers) for one in operations])
            run = _Run(steps, len(numbers), tuple(reading.question for _, reading in group))
            yield (
                run,
                circuits.angles_of(operations, steps, tape.batch_size),
                [(place, one.result) for place, one in group],
            )

    def _sampled(self, tapes: Sequence[Any]) -> list[Any]:
        members: dict[Any, list[tuple[NDArray[np.float64], int, Any]]] = defaultdict(list)
        for index, tape in enumerate(tapes):
            numbers = self._numbers(tape)
            is_partial = tape.measurements and all(one.wires for one in tape.measurements)
            wires = qml.wires.Wires.all_wires(
                [one.wires for one in tape.measurements] if is_partial else [list(numbers)]
            )
            operations = [*tape.operations, *_decomposed(_shared_rotations(tape.measurements))]
            steps = tuple([circuits.step_of(one, numbers) for one in operations])
            key = steps, len(numbers), tuple(numbers[wire] for wire in wires), tape.shots.total_shots
            members[key].append((circuits.angles_of(operations, steps, None), index, wires))
        results: list[Any] = [None] * len(tapes)
        for (steps, width, qubits, shots), own in members.items():
            table = np.concatenate([rows for rows, _, _ in own])
            for row, bits, _ in self._simulator.shots(
                circuits.circuit_of(steps, width), {"qubits": list(qubits)}, table, shots
            ):
                _, index, wires = own[row]
                tape, samples = tapes[index], bits.astype(np.int64)
                bins = [
                    _packed([one.process_samples(samples[low:high], wires) for one in tape.measurements])
                    for low, high in tape.shots.bins()
                ]
                results[index] = tuple(bins) if tape.shots.has_partitioned_shots else bins[0]
        return results


def _packed(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


def _decomposed(operations: Sequence[Any]) -> Iterator[Any]:
    for one in operations:
        yield from [one] if circuits.is_supported(one) else _decomposed(one.decomposition())


def _shared_rotations(measurements: Sequence[Any]) -> list[Any]:
    """The measurements agree wherever they share a wire, so the first one there turns it."""
    rotations, turned = list[Any](), set[Any]()
    for measurement in measurements:
        rotations += (one for one in measurement.diagonalizing_gates() if turned.isdisjoint(one.wires))
        turned.update(measurement.wires)
    return rotations


def _jacobian(tape: Any, slopes: Sequence[NDArray[np.float64]]) -> Any:
    owners = [circuits.is_symbolic(operation) for operation in tape.operations for _ in operation.data]
    if not all(index < len(owners) and owners[index] for index in tape.trainable_params):
        message = f"{NAME} has adjoint derivatives only by angles: choose `diff_method='parameter-shift'`"
        raise qml.exceptions.DeviceError(message)
    columns = (np.cumsum(owners, dtype=int) - 1)[list(tape.trainable_params)]
    return _packed([_packed(list(map(np.asarray, own[columns]))) for own in slopes])
