"""Noise rules, and their lowering into a circuit as Channels after the gates as they were written."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from flowsim.circuit.channels import Depolarizing, Noise, check_probability
from flowsim.circuit.formula import brief
from flowsim.circuit.gates import GATE_NAMES
from flowsim.circuit.limits import MAX_CHANNEL_QUBITS, MAX_OPERATIONS, past_limit, too_many_operations
from flowsim.circuit.operations import (
    PAULI_ROTATION,
    UNITARY,
    Channel,
    Circuit,
    Composite,
    Gate,
    If,
    Operation,
    While,
    walk,
)
from flowsim.codes import Code
from flowsim.errors import ConfigError, Diagnostic, Place, did_you_mean

_NO_GATES = {
    "measure": "for errors in measuring, add the rule `{readout: P}`",
    "reset": "write an `id` gate after the reset, and name that",
}


@dataclass(frozen=True, eq=False)
class NoiseRule:
    """A channel after every gate of these names, as the user typed them, that lies within `qubits`."""

    after: tuple[str, ...]
    channel: Noise
    qubits: frozenset[int] | None = None
    place: Place | None = None


@dataclass(frozen=True, eq=False)
class ReadoutRule:
    """The probabilities that a measurement of these qubits reports the wrong bit."""

    one_given_zero: float
    zero_given_one: float
    qubits: frozenset[int] | None = None
    place: Place | None = None

    def __post_init__(self) -> None:
        check_probability(self.one_given_zero, "readout", self.place)
        check_probability(self.zero_given_one, "readout", self.place)


def lower(
    circuit: Circuit, rules: Sequence[NoiseRule | ReadoutRule] = (), unbuilt: Collection[str] = ()
) -> Circuit:
    """The circuit with the rules' channels in it, its `readout` set, and no Composite left.

    Raises ConfigError with a finding for each rule that matches nothing, or names what is no gate.
    A rule may also match the `unbuilt` gates, which were written but are not in the circuit.
    """
    after_gates = [rule for rule in rules if isinstance(rule, NoiseRule)]
    lowering = _Lowering(after_gates)
    operations = lowering.of(circuit.operations)
    findings: list[Diagnostic] = []
    for rule in after_gates:
        if rule in lowering.unmatched and _names(rule).isdisjoint(unbuilt):
            findings.append(_unmatched(rule, circuit))
        else:
            findings += _unknown_names(rule, {*GATE_NAMES, UNITARY, PAULI_ROTATION, *lowering.names})
    if findings:
        raise ConfigError(*findings)
    readout = _readout(circuit.qubits, [rule for rule in rules if isinstance(rule, ReadoutRule)])
    return replace(circuit, operations=operations, readout=readout or circuit.readout)


def _own_name(name: str) -> str:
    return GATE_NAMES[name].name if name in GATE_NAMES else name


def _names(rule: NoiseRule) -> set[str]:
    """What the rule matches: built-in gates in any letter case, and a file's own gates as spelled."""
    return {*rule.after, *(_own_name(name.lower()) for name in rule.after)}


def _takes_noise(gate: Gate | Composite) -> bool:
    return bool(gate.qubits) and (isinstance(gate, Composite) or not (gate.controls or gate.anticontrols))


class _Lowering:
    """One walk over a circuit. Gates of the same name on the same qubits share their Channels."""

    def __init__(self, rules: Sequence[NoiseRule]) -> None:
        self.unmatched = set(rules)
        self.names: set[str] = set()
        """Of the gates that noise could follow."""
        self._rules: dict[str, list[NoiseRule]] = {}
        for rule in rules:
            for name in _names(rule):
                self._rules.setdefault(name, []).append(rule)
        self._channels: dict[tuple[str, tuple[int, ...]], list[Channel]] = {}

    def of(self, operations: Iterable[Operation]) -> tuple[Operation, ...]:
        lowered: list[Operation] = []
        for operation in operations:
            if isinstance(operation, Gate):
                lowered.append(operation)
            elif isinstance(operation, Composite):
                lowered += operation.body
            else:
                lowered.append(self._inside(operation))
                continue
            if self._rules and _takes_noise(operation):
                lowered += self._after(operation.name, operation.qubits)
                if len(lowered) > MAX_OPERATIONS:
                    raise too_many_operations(next(iter(self._rules.values()))[0].place)
        return tuple(lowered)

    def _inside(self, operation: Operation) -> Operation:
        if isinstance(operation, If):
            return If(operation.condition, self.of(operation.then), self.of(operation.otherwise))
        if isinstance(operation, While):
            return replace(operation, body=self.of(operation.body))
        return operation

    def _after(self, name: str, qubits: tuple[int, ...]) -> list[Channel]:
        if (name, qubits) not in self._channels:
            channels = self._channels[name, qubits] = []
            self.names.add(name)
            for rule in self._rules.get(_own_name(name), ()):
                if rule.qubits is None or rule.qubits.issuperset(qubits):
                    self.unmatched.discard(rule)
                    channels += _channels(rule, name, qubits)
        return self._channels[name, qubits]


def _channels(rule: NoiseRule, name: str, qubits: tuple[int, ...]) -> list[Channel]:
    if isinstance(rule.channel, Depolarizing):
        if len(qubits) > MAX_CHANNEL_QUBITS:
            help = f"`{name}` acts on {len(qubits)}; a one-qubit channel may follow a gate of any width"
            raise past_limit("qubits in one noise channel", MAX_CHANNEL_QUBITS, rule.place, help)
        return [Channel(qubits, rule.channel.on(len(qubits)))]
    width = len(rule.channel[0]).bit_length() - 1
    if width == len(qubits):
        return [Channel(qubits, rule.channel)]
    if width == 1:
        return [Channel((qubit,), rule.channel) for qubit in qubits]
    message = f"the channel acts on {width} qubits, but `{name}` acts on {len(qubits)}"
    raise ConfigError.of(Code.CHANNEL, message, rule.place, "write one rule for each width of gate")


def _readout(qubits: int, rules: Sequence[ReadoutRule]) -> tuple[tuple[float, float], ...]:
    """Rules on the same qubit act one after the other."""
    errors = [(0.0, 0.0)] * qubits
    for rule in rules:
        kept = 1 - rule.one_given_zero - rule.zero_given_one
        for qubit in range(qubits) if rule.qubits is None else rule.qubits:
            up, down = errors[qubit]
            errors[qubit] = (rule.one_given_zero + kept * up, rule.zero_given_one + kept * down)
    return tuple(errors) if any(map(any, errors)) else ()


def _unknown_names(rule: NoiseRule, known: Collection[str]) -> list[Diagnostic]:
    """A mistyped name beside one that matches would silently leave its gates without noise."""
    return [
        Diagnostic(
            Code.UNKNOWN_GATE,
            f"`{brief(name)}` is neither a built-in gate nor one that the circuit calls",
            rule.place,
            _NO_GATES.get(name.lower())
            or did_you_mean(name[:100].lower(), known)
            or "remove it from the list",
        )
        for name in rule.after
        if name not in known and name.lower() not in known
    ]


def _unmatched(rule: NoiseRule, circuit: Circuit) -> Diagnostic:
    gates = [gate for gate in walk(circuit.operations) if isinstance(gate, Gate | Composite) and gate.qubits]
    present = {_own_name(gate.name) for gate in gates if _takes_noise(gate)}
    if present & _names(rule):
        help = "`qubits` must hold all of a gate's qubits"
    elif {gate.name for gate in gates} & _names(rule):
        help = "noise never follows a gate with `controls`; write it under its own name, such as `cx`"
    else:
        mistyped = [name for name in rule.after if name.lower() not in GATE_NAMES]
        listed = f"the circuit's gates are: {', '.join(sorted(present)[:20]) or 'none'}"
        typed = mistyped[0][:100] if mistyped else ""
        help = _NO_GATES.get(typed.lower()) or did_you_mean(typed, present) or listed
    names = brief(", ".join(f"`{name}`" for name in rule.after), 200)
    return Diagnostic(Code.NOISE_UNMATCHED, f"the noise rule after {names} matches no gate", rule.place, help)
