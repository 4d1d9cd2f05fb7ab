"""The `noise` section as rules, lowered into the circuit."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from flowsim.circuit import channels
from flowsim.circuit.flow import bits_read
from flowsim.circuit.formula import brief
from flowsim.circuit.io.noise_files import parse_noise_model
from flowsim.circuit.limits import MAX_QUBITS
from flowsim.circuit.noise import lower
from flowsim.circuit.noise_rules import ModelRule, NoiseRule, ReadoutRule, Rule
from flowsim.circuit.operations import DELAY, Circuit, Gate, Measure, walk
from flowsim.codes import Code
from flowsim.config.build.circuits import ParsedCircuit
from flowsim.config.build.matrices import in_own_order, read_array
from flowsim.config.build.outputs import Requests
from flowsim.config.build.quantities import duration
from flowsim.config.build.qubits import distinct
from flowsim.config.build.scope import Scope
from flowsim.config.findings import quoted
from flowsim.config.schema.models import NoiseItem, Thermal
from flowsim.config.yaml.document import At
from flowsim.errors import ConfigError, Diagnostic
from flowsim.outputs.counts import Counts
from flowsim.outputs.probabilities import Probabilities

_CHANNELS = (*channels.BY_PROBABILITY, "pauli", "thermal", "kraus", "readout", "model")
MAX_SCALE = 1000
_GOES_WITH = {"order": ("kraus",), "scale": ("model",), "dt": ("thermal", "model")}


def with_noise(
    scope: Scope, written: ParsedCircuit, items: Sequence[NoiseItem]
) -> tuple[Circuit | None, list[ReadoutRule]]:
    """The circuit with its noise, and the rules for readout among that."""
    rules = []
    for index, item in enumerate(items):
        with scope.collecting(("noise", index)):
            qubits = written.circuit.qubits if written.circuit else MAX_QUBITS
            rules.append(_rule(scope, item, ("noise", index), qubits, written.is_from_qiskit))
    with scope.collecting(("noise",)):
        circuit = written.circuit and lower(written.circuit, rules, written.unbuilt.gates, scope.value)
        if circuit:
            _warn_of_idle_qubits(scope, written.built(), rules)
        return circuit, [rule for rule in rules if isinstance(rule, ReadoutRule)]
    return None, []


def _warn_of_idle_qubits(scope: Scope, circuit: Circuit, rules: Sequence[Rule]) -> None:
    models = [rule for rule in rules if isinstance(rule, ModelRule)]
    is_covered = any(rule.device.idle or rule.is_native(DELAY) for rule in models) or any(
        DELAY in rule.after for rule in rules if isinstance(rule, NoiseRule)
    )
    if models and not is_covered and any(getattr(one, "duration", None) for one in walk(circuit.operations)):
        message = "the circuit has delays, but the model has no noise for them; Aer's `to_dict` drops it"
        help = (
            "use the backend's properties, or the NoiseModel itself in Python; or add a rule `after: delay`"
        )
        scope.findings.warn(Code.IDLE_NOISE, message, scope.place(("noise",), key=True), help)


def check_readout(scope: Scope, circuit: Circuit, rules: Sequence[ReadoutRule], requests: Requests) -> None:
    """Refuse a rule for readout whose errors no output can see."""
    steps = list(walk(operation for operation in circuit.operations if type(operation) is not Gate))
    seen_bits: set[int] = set().union(*map(bits_read, steps))
    seen: set[int] = set()
    for request in (one.asked for one in requests.by_name.values()):
        if isinstance(request, Counts | Probabilities):
            seen.update(request.qubits or ())
            seen_bits.update(request.bits or ())
    seen.update(step.qubit for step in steps if isinstance(step, Measure) and step.bit in seen_bits)
    for rule in rules:
        if not rule.optional and (not seen or (rule.qubits and seen.isdisjoint(rule.qubits))):
            message = (
                "this readout error changes no output: only shots, `probabilities` and conditions see it"
            )
            help = "ask for `counts` or `probabilities` of its qubits, or remove the rule"
            scope.findings.add(Diagnostic(Code.NOISE_UNMATCHED, message, rule.place, help))


def _rule(scope: Scope, item: NoiseItem, at: At, count: int, is_beside_qiskit: bool) -> Rule:
    name = scope.one_of(item, _CHANNELS, at)
    qubits, operands = (_qubits(scope, item, key, at, count) for key in ("qubits", "operands"))
    if qubits and operands:
        scope.one_of(item, ("qubits", "operands"), at)
    for key, names in _GOES_WITH.items():
        if getattr(item, key) is not None and name not in names:
            message = f"`{key}` goes only with {quoted(names, 'or')}"
            raise scope.error(Code.CONFLICT, message, (*at, key), "remove it", key=True)
    dt = None if item.dt is None else _seconds(scope, item.dt, (*at, "dt"))
    if item.model is not None:
        for key in ("after", "qubits", "operands", "inside"):
            if getattr(item, key) is not None:
                help = "the model itself says where its noise acts"
                raise scope.error(Code.CONFLICT, f"`model` takes no `{key}`", (*at, key), help, key=True)
        scale = 1.0 if item.scale is None else scope.number(item.scale, (*at, "scale"), 0, MAX_SCALE)
        with scope.placing((*at, name)):
            device = scope.parsed(parse_noise_model, *scope.text_file(item.model, (*at, name)))
        return ModelRule(device, scale, dt, scope.place((*at, name)), bool(item.optional))
    if name == "readout":
        for key in ("after", "operands", "inside"):
            if getattr(item, key) is not None:
                help = "it acts on every measurement of its `qubits`: give it a rule of its own"
                raise scope.error(Code.CONFLICT, f"`readout` takes no `{key}`", (*at, key), help, key=True)
        rates = _readout(scope, item.readout, (*at, name))
        return ReadoutRule(*rates, qubits, scope.place((*at, name)), bool(item.optional))
    if not item.after:
        raise scope.missing(
            f"`{name}` needs `after`", at, "name the gates that it follows: `after: [cx, cz]`"
        )
    with scope.placing((*at, name)):
        if item.pauli is None:
            channel = _channel(scope, item, name, (*at, name))
        else:
            channel = _pauli(scope, item.pauli, (*at, name), is_beside_qiskit)
    place = scope.place((*at, "after"))
    return NoiseRule(
        tuple(item.after), channel, qubits, place, operands, item.inside, bool(item.optional), dt
    )


def _qubits(scope: Scope, item: NoiseItem, key: str, at: At, count: int) -> tuple[int, ...] | None:
    if getattr(item, key) is None:
        return None
    qubits = distinct(scope, getattr(item, key), (*at, key), count)
    if not qubits:
        raise scope.error(
            Code.NOISE_UNMATCHED, "the noise rule lists no qubits", (*at, key), f"remove `{key}`"
        )
    return qubits


def _channel(scope: Scope, item: NoiseItem, name: str, at: At) -> channels.Noise:
    if item.thermal is not None:
        return _thermal(scope, item.thermal, at)
    if item.kraus is None:
        return channels.named(name, scope.number(getattr(item, name), at))
    if isinstance(item.kraus, str):
        stack = read_array(scope, item.kraus, at)
        matrices = list(stack) if stack.ndim == 3 else [stack]
    else:
        matrices = [read_array(scope, rows, (*at, index)) for index, rows in enumerate(item.kraus)]
    return channels.kraus([in_own_order(scope, matrix, item.order, at) for matrix in matrices])


def _pauli(scope: Scope, raw: Mapping[str, Any], at: At, is_beside_qiskit: bool) -> channels.Noise:
    chances, step = dict[str, float](), -1 if scope.zero_right() else 1
    for typed, chance in raw.items():
        string = typed.upper()[::step]
        if not re.fullmatch("[IXYZ]+", string) or len(typed) != len(next(iter(raw))) or string in chances:
            message = (
                f"`{brief(typed)}` is not a further Pauli string with a letter for each of the gate's qubits"
            )
            raise scope.error(Code.CHANNEL, message, (*at, typed), "write `{XI: 0.01, ZZ: 0.002}`", key=True)
        chances[string] = scope.number(chance, (*at, typed))
    if not chances:
        raise ConfigError.of(Code.CHANNEL, "`pauli` lists no errors", help="write `{X: 0.01, Z: 0.002}`")
    is_directed = any(chances.get(string[::-1], 0) != chance for string, chance in chances.items())
    if is_directed and is_beside_qiskit and scope.bit_order is None:
        message = "beside a Qiskit circuit, these strings could have the gate's first qubit at either end"
        help = "add `bit_order: zero_right` for Qiskit's labels, or `bit_order: zero_left`"
        raise ConfigError.of(Code.CHANNEL, message, help=help)
    return channels.pauli(chances)


def _thermal(scope: Scope, thermal: Thermal, at: At) -> channels.Noise:
    raws = {key: getattr(thermal, key) for key in Thermal.known_keys()}
    endless = {key for key in ("t1", "t2") if str(raws[key]).lower() in ("inf", ".inf")}
    times = {
        key: duration(scope, raw, (*at, key))
        for key, raw in raws.items()
        if raw is not None and key not in endless
    }
    if len(units := {has_unit for _, has_unit in times.values()}) > 1:
        message = "some of the three times have a unit, and some have none"
        raise ConfigError.of(Code.CHANNEL, message, help="give each a unit, as in `50 us`")
    t1, t2 = (math.inf if key in endless else times[key][0] for key in ("t1", "t2"))
    time = times["duration"][0] if "duration" in times else None
    return channels.Relaxation(t1, t2, time, "" if False in units else "s")


def _seconds(scope: Scope, raw: float | str, at: At) -> float:
    seconds, has_unit = duration(scope, raw, at)
    if not (seconds and has_unit):
        raise scope.error(Code.VALUE, "`dt` is a positive time with its unit", at, "write `dt: 0.222 ns`")
    return seconds


def _readout(scope: Scope, raw: Any, at: At) -> tuple[float, float]:
    if not isinstance(raw, list):
        return scope.number(raw, at), scope.number(raw, at)
    if len(raw) != 2:
        message = f"`readout` takes one probability or two, not {len(raw)}"
        raise scope.error(
            Code.CHANNEL, message, at, "write `[p(1|0), p(0|1)]`, and choose qubits by `qubits`"
        )
    return scope.number(raw[0], (*at, 0)), scope.number(raw[1], (*at, 1))
