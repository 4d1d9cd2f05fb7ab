"""A device's noise from JSON: Aer's `NoiseModel.to_dict()`, or IBM's backend properties."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from flowsim.circuit import channels
from flowsim.circuit.channels import Depolarizing, Kraus, Relaxation
from flowsim.circuit.device_noise import DeviceNoise, Error, Site, fewest_operators, process_matrix, scaled
from flowsim.circuit.formula import brief
from flowsim.circuit.gates import GATE_NAMES, Matrix, pauli_matrix
from flowsim.circuit.io.json_files import parse_json, shaped_as
from flowsim.circuit.operations import DELAY, Channel, Gate
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place

_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ns": 1e-9}
_RESET = np.array([[[1, 0], [0, 0]], [[0, 1], [0, 0]]], np.complex128)
_AER_HELP = "save it with `json.dump(model.to_dict(serializable=True), file)`"
_IBM_HELP = "save them with `json.dump(backend.properties().to_dict(), file, default=str)`"


def parse_noise_model(text: str, file: str) -> DeviceNoise:
    data = parse_json(text, file, Code.CHANNEL)
    if isinstance(data, dict) and "errors" in data:
        with _as_aers(file):
            return _from_aer(data, file)
    if isinstance(data, dict) and {"qubits", "gates"} <= data.keys():
        with shaped_as("a device's backend properties", file, Code.CHANNEL, _IBM_HELP):
            return _from_properties(data)
    message = "the file is neither a noise model of Aer's nor IBM's backend properties"
    raise ConfigError.of(Code.CHANNEL, message, Place(file), f"{_AER_HELP}; or {_IBM_HELP}")


_as_aers = partial(shaped_as, "a noise model of Aer's", code=Code.CHANNEL, help=_AER_HELP)


def _add(errors: dict[Site, Error], name: str, qubits: Sequence[int] | None, error: Error) -> None:
    """`u1` is `p`, and `u3` is `u`. Where a model has both, the gate's own name counts."""
    own = GATE_NAMES[name].name if name in GATE_NAMES else str(name)
    site = own, None if qubits is None else tuple(map(_index, qubits))
    if own == name or site not in errors:
        errors[site] = error


def _index(qubit: Any) -> int:
    if type(qubit) is not int or qubit < 0:
        raise ValueError(f"{qubit!r} is no qubit")
    return qubit


def _from_aer(data: Mapping[str, Any], file: str) -> DeviceNoise:
    """`relaxation` and `dt` are flowsim's own keys, for what `to_dict` leaves out."""
    by_site: dict[tuple[str, Any], list[Any]] = {}
    readout: dict[int | None, tuple[float, float]] = {}
    for entry in data["errors"]:
        places: list[Any] = [tuple(one) for one in entry.get("gate_qubits") or ()] or [None]
        if entry["type"] == "roerror":
            if np.shape(entry["probabilities"]) != (2, 2):
                message = "the model has a readout error on several qubits at once"
                raise ConfigError.of(Code.CHANNEL, message, Place(file), "give each qubit its own")
            (_, up), (down, _) = entry["probabilities"]
            readout |= {one and _index(one[0]): (float(up), float(down)) for one in places}
        elif entry["type"] != "qerror" or entry.get("noise_qubits"):
            raise ValueError("an entry is neither a gate's own error nor a readout error")
        else:
            for site in ((name, one) for name in entry["operations"] for one in places):
                by_site.setdefault(site, []).append(entry)
    errors: dict[Site, Error] = {}
    for (name, qubits), entries in by_site.items():
        _add(errors, name, qubits, _aer_error(entries, file))
    idle = [Relaxation(float(t1), float(t2), excited=float(p)) for t1, t2, p in data.get("relaxation", ())]
    return DeviceNoise(errors, readout, idle, data.get("dt") and float(data["dt"]))


def _aer_error(entries: Sequence[Any], file: str) -> Error:
    @cache
    def operators(width: int, scale: float) -> list[Kraus]:
        channels.check_channel_width(width)
        with _as_aers(file):
            return [fewest_operators(scaled(_mixture(entry, width), scale)) for entry in entries]

    return lambda qubits, scale: [Channel(qubits, one) for one in operators(len(qubits), scale)]


def _mixture(entry: Mapping[str, Any], width: int) -> Matrix:
    """The process matrix of circuits that each run with their probability."""
    stacks = []
    for circuit, chance in zip(entry["instructions"], entry["probabilities"], strict=True):
        stack = np.eye(1 << width, dtype=np.complex128)[None]
        for instruction in circuit:
            own = _widened(_operators_of(instruction), instruction["qubits"], width)
            stack = (own[:, None] @ stack[None]).reshape(-1, *stack.shape[1:])
            stack = np.array(fewest_operators(process_matrix(stack))) if len(stack) > 4**width else stack
        stacks.append(math.sqrt(chance) * stack)
    return process_matrix(np.array(channels.kraus(list(np.concatenate(stacks)))))


def _operators_of(instruction: Mapping[str, Any]) -> Matrix:
    name, params = instruction["name"], instruction.get("params", ())
    if name in ("kraus", "unitary"):
        numbers = np.asarray_chkfinite(params, np.float64)
        return np.asarray(numbers @ [1, 1j] if numbers.ndim == 4 else numbers, np.complex128)
    if name == "reset":
        return _RESET
    if name == "pauli":
        channels.check_channel_width(len(params[0]))
        return pauli_matrix(params[0][::-1])[None]
    if name not in GATE_NAMES:
        raise ValueError(f"an error holds the instruction `{brief(name)}`")
    spec = GATE_NAMES[name]
    return Gate(spec.name, tuple(range(spec.qubits)), tuple(map(float, params))).full_matrix({})[None]


def _widened(stack: Matrix, qubits: Sequence[int], width: int) -> Matrix:
    """Operators on some of `width` qubits, as operators on all."""
    order = [*map(_index, qubits), *(qubit for qubit in range(width) if qubit not in qubits)]
    if sorted(order) != list(range(width)) or stack.shape[1:] != (1 << len(qubits),) * 2:
        raise ValueError("an error does not fit its gate's qubits")
    index = sum((np.arange(1 << width) >> qubit & 1) << place for place, qubit in enumerate(order))
    return np.asarray(np.kron(np.eye(1 << width - len(qubits))[None], stack)[:, index][:, :, index])


def _figures(items: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """By name, with times in seconds."""
    return {
        item["name"]: float(item["value"]) * (_SECONDS[item["unit"]] if item["name"] in _TIMES else 1)
        for item in reversed(items)
        if item["value"] is not None
    }


_TIMES = ("T1", "T2", "gate_length")


def _from_properties(data: Mapping[str, Any]) -> DeviceNoise:
    """As Aer builds a model from a backend, at a temperature of 0."""
    idle, errors = [], dict[Site, Error]()
    readout: dict[int | None, tuple[float, float]] = {}
    for qubit, figures in enumerate(map(_figures, data["qubits"])):
        t1 = figures.get("T1", math.inf)
        idle.append(Relaxation(t1, min(figures.get("T2", math.inf), 2 * t1)))
        if {"prob_meas1_prep0", "prob_meas0_prep1"} <= figures.keys():
            readout[qubit] = figures["prob_meas1_prep0"], figures["prob_meas0_prep1"]
        elif "readout_error" in figures:
            readout[qubit] = figures["readout_error"], figures["readout_error"]
    for gate in data["gates"]:
        figures = _figures(gate["parameters"])
        infidelity = figures.get("gate_error", 0.0) * (gate["gate"] != "reset")
        channels.check_probability(infidelity, "gate_error")
        own = [idle[_index(qubit)] for qubit in gate["qubits"] or ()]
        if gate["gate"] not in ("measure", DELAY):
            error = partial(_gate_error, infidelity, figures.get("gate_length", 0.0), own)
            _add(errors, gate["gate"], gate["qubits"], error)
    return DeviceNoise(errors, readout, idle, data.get("dt") and float(data["dt"]), is_complete=True)


def _gate_error(
    infidelity: float, time: float, idle: Sequence[Relaxation], qubits: tuple[int, ...], scale: float
) -> Iterator[Channel]:
    """Relaxation for the gate's time, after as much depolarizing as makes up its stated error."""
    side = 1 << len(qubits)
    process = math.prod(sum(abs(np.trace(one)) ** 2 for one in own.over(time)) / 4 for own in idle)
    fidelity = (side * process + 1) / (side + 1)
    if infidelity > 1 - fidelity and process > side**-2:
        channels.check_channel_width(len(qubits))
        most = side**2 / (side**2 - 1)
        chance = min(side * (min(infidelity, side / (side + 1)) - 1 + fidelity) / (side * fidelity - 1), most)
        if chance * scale > most:
            message = f"at this scale the error of the gate on {list(qubits)} is no longer a physical channel"
            raise ConfigError.of(Code.CHANNEL, message, help="choose a smaller `scale`")
        yield Channel(qubits, Depolarizing(chance * scale).on(len(qubits)))
    for qubit, own in zip(qubits, idle, strict=False):
        yield Channel((qubit,), own.over(time * scale))
