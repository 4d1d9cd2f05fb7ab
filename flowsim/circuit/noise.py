"""Noise rules, and their lowering into a circuit as Channels after the gates that they name."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from flowsim.circuit.channels import Depolarizing, Noise, check_probability
from flowsim.circuit.formula import brief
from flowsim.circuit.gates import GATE_NAMES
from flowsim.circuit.limits import MAX_CHANNEL_QUBITS, MAX_OPERATIONS, past_limit, too_many_operations
from flowsim.circuit.modifiers import written_as
from flowsim.circuit.operations import (
    PAULI_ROTATION,
    UNITARY,
    Channel,
    Circuit,
    Composite,
    Evolution,
    Gate,
    If,
    Operation,
    While,
    gates_in,
)
from flowsim.circuit.trotter import commutes, product_formula
from flowsim.codes import Code
from flowsim.errors import ConfigError, Diagnostic, Place, did_you_mean

_NO_GATES = {
    "measure": "for errors in measuring, add the rule `{readout: P}`",
    "evolve": "give it `trotter`, and name its gates, such as `rzz`; or name an `id` gate after it",
    "reset": "write an `id` gate after the reset, and name that",
}


@dataclass(frozen=True, eq=False)
class NoiseRule:
    """A channel after every gate of these names, as the user typed them."""

    after: tuple[str, ...]
    channel: Noise
    qubits: tuple[int, ...] | None = None
    """Only gates that lie within these."""
    place: Place | None = None
    operands: tuple[int, ...] | None = None
    """Only gates on exactly these, in this order."""
    inside: bool | None = None
    """Whether it follows gates inside calls. None refuses a circuit in which that matters."""
    optional: bool = False

    def covers(self, qubits: tuple[int, ...]) -> bool:
        return self.operands in (None, qubits) and (self.qubits is None or self._within.issuperset(qubits))

    @cached_property
    def _within(self) -> frozenset[int]:
        return frozenset(self.qubits or ())


@dataclass(frozen=True, eq=False)
class ReadoutRule:
    """The probabilities that a measurement of these qubits reports the wrong bit."""

    one_given_zero: float
    zero_given_one: float
    qubits: tuple[int, ...] | None = None
    place: Place | None = None
    optional: bool = False

    def __post_init__(self) -> None:
        check_probability(self.one_given_zero, "readout", self.place)
        check_probability(self.zero_given_one, "readout", self.place)


def lower(
    circuit: Circuit, rules: Sequence[NoiseRule | ReadoutRule] = (), unbuilt: Collection[str] = ()
) -> Circuit:
    """The circuit with the rules' channels in it, its `readout` set, and no Composite left.

    Raises ConfigError with a finding for each rule that could miss gates that it was meant for.
    A rule may also match the `unbuilt` gates, which were written but are not in the circuit.
    """
    after_gates = [rule for rule in rules if isinstance(rule, NoiseRule)]
    lowering = _Lowering(after_gates)
    operations = lowering.of(circuit.operations)
    written = {*map(_own_name, unbuilt)}
    unmatched = (finding for rule in after_gates for finding in _unmatched(rule, lowering, written))
    if findings := [*lowering.findings.values(), *unmatched]:
        raise ConfigError(*findings)
    readout = _readout(circuit.qubits, [rule for rule in rules if isinstance(rule, ReadoutRule)])
    return replace(circuit, operations=operations, readout=readout or circuit.readout)


def _own_name(name: str) -> str:
    return GATE_NAMES[name].name if name in GATE_NAMES else name


def _spellings(typed: str) -> set[str]:
    """What a name matches: a built-in gate in any letter case, and a file's own gate as spelled."""
    return {typed, _own_name(typed.lower())}


class _Lowering:
    """One walk over a circuit. Gates of the same name on the same qubits share their Channels."""

    def __init__(self, rules: Sequence[NoiseRule]) -> None:
        self.findings: dict[NoiseRule, Diagnostic] = {}
        self.calls: dict[str, set[tuple[int, ...]]] = defaultdict(set)
        """Where each gate stands, at any depth."""
        self.followed: dict[tuple[str, tuple[int, ...]], set[NoiseRule]] = defaultdict(set)
        self._rules: dict[str, list[NoiseRule]] = {}
        for rule in rules:
            for name in set().union(*map(_spellings, rule.after)):
                self._rules.setdefault(name, []).append(rule)
        self._channels: dict[tuple[str, tuple[int, ...], bool, bool], list[Channel]] = {}
        self._positions = {rule: position for position, rule in enumerate(rules)}
        self._unpacked: dict[tuple[int, frozenset[str]], list[Operation]] = {}
        self._exact = cache(_as_gates_if_exact)

    def of(self, operations: Iterable[Operation]) -> tuple[Operation, ...]:
        lowered: list[Operation] = []
        for operation in operations:
            if isinstance(operation, If):
                lowered.append(If(operation.condition, self.of(operation.then), self.of(operation.otherwise)))
            elif isinstance(operation, While):
                lowered.append(replace(operation, body=self.of(operation.body)))
            elif self._rules and isinstance(operation, Gate | Composite):
                self._add(operation, (), lowered)
            elif isinstance(operation, Composite):
                lowered += gates_in(operation.body)
            elif isinstance(operation, Evolution):
                lowered += self._exact(operation)
            else:
                lowered.append(operation)
        return tuple(lowered)

    def _add(self, step: Gate | Composite, callers: tuple[str, ...], lowered: list[Operation]) -> None:
        """A call takes the noise of its name once, also where its body is the built-in gate of that name."""
        name, qubits = written_as(step)
        name = _own_name(name)
        if isinstance(step, Gate):
            lowered.append(step)
        else:
            lowered += self._body(step, (*callers, name))
        if qubits and name not in callers:
            is_term = isinstance(step, Gate) and bool(step.paulis) and name == step.name != PAULI_ROTATION
            lowered += self._after(name, qubits, callers, is_term)
        if len(lowered) > MAX_OPERATIONS:
            raise too_many_operations(next(iter(self._rules.values()))[0].place)

    def _body(self, call: Composite, callers: tuple[str, ...]) -> list[Operation]:
        key = id(call), frozenset(self._rules.keys() & callers)
        if key not in self._unpacked:
            body = self._unpacked[key] = []
            for step in call.body:
                self._add(step, callers, body)
            for name in {*map(_own_name, call.merged)} - {*callers}:
                for rule in self._rules.get(name, ()):
                    if rule.inside is not False:
                        message = (
                            f"a power of `{callers[0]}` is one matrix, in which noise cannot follow `{name}`"
                        )
                        self._refuse(rule, message, "write the power as a loop, or add `inside: false`")
        return self._unpacked[key]

    def _after(
        self, name: str, qubits: tuple[int, ...], callers: tuple[str, ...], is_term: bool
    ) -> list[Channel]:
        """A term of a product formula answers to `pauli_rotation` as well as to its own name."""
        key = name, qubits, bool(callers), is_term
        if key not in self._channels:
            names = (name, PAULI_ROTATION) if is_term else (name,)
            named = {rule for one in names for rule in self._rules.get(one, ())}
            rules = [rule for rule in sorted(named, key=self._positions.__getitem__) if rule.covers(qubits)]
            for rule in rules if callers else ():
                if rule.inside is None:
                    message = (
                        f"`{name}` also stands inside `{brief(callers[0])}`, which this rule may not mean"
                    )
                    self._refuse(
                        rule, message, "add `inside: true` to follow it there too, or `inside: false`"
                    )
            rules = [rule for rule in rules if not callers or rule.inside is not False]
            self._check_directions(name, rules)
            for one in names:
                self.calls[one].add(qubits)
                self.followed[one, qubits].update(rules)
            self._channels[key] = [channel for rule in rules for channel in _channels(rule, name, qubits)]
        return self._channels[key]

    def _check_directions(self, name: str, rules: Sequence[NoiseRule]) -> None:
        """Rules for [0, 1] and [1, 0] are meant for a gate's two directions, but `qubits` has none."""
        first: dict[frozenset[int], tuple[int, ...]] = {}
        for rule in rules:
            if (
                rule.qubits
                and (other := first.setdefault(frozenset(rule.qubits), rule.qubits)) != rule.qubits
            ):
                message = (
                    f"the rules for `qubits` {brief(list(other))} and {brief(list(rule.qubits))} "
                    f"would both follow the same `{name}`, as `qubits` has no direction"
                )
                help = "write `operands` in its place for one direction each; or list the qubits in one order"
                self._refuse(rule, message, help)

    def _refuse(self, rule: NoiseRule, message: str, help: str) -> None:
        self.findings.setdefault(rule, Diagnostic(Code.NOISE_AMBIGUOUS, message, rule.place, help))


def _as_gates_if_exact(evolution: Evolution) -> Sequence[Operation]:
    """Commuting terms are gates, which every method takes. No noise follows them."""
    hamiltonian = evolution.hamiltonian
    return product_formula(hamiltonian, evolution.time) if commutes(hamiltonian) else [evolution]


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


def _unmatched(rule: NoiseRule, lowering: _Lowering, written: set[str]) -> Iterator[Diagnostic]:
    """A finding for each of the rule's gates that it never follows, unless that can be no oversight."""
    if rule in lowering.findings:
        return
    followed = {name for (name, _), rules in lowering.followed.items() if rule in rules} | written
    idle = [typed for typed in rule.after if followed.isdisjoint(_spellings(typed))]
    known = {*GATE_NAMES, UNITARY, PAULI_ROTATION, *lowering.calls}
    if len(idle) == len(rule.after) and not rule.optional:
        names = brief(", ".join(f"`{name}`" for name in rule.after), 200)
        message = f"the noise rule after {names} matches no gate"
        yield Diagnostic(Code.NOISE_UNMATCHED, message, rule.place, _why_unmatched(rule, idle, lowering))
        return
    for typed in () if rule.optional else idle:
        if known.isdisjoint(_spellings(typed)):
            message = f"`{brief(typed)}` is neither a built-in gate nor one that the circuit calls"
            help = _NO_GATES.get(typed.lower()) or did_you_mean(typed[:100].lower(), known)
            yield Diagnostic(Code.UNKNOWN_GATE, message, rule.place, help or "remove it from the list")
        elif cause := _passed_over(rule, typed, lowering):
            message = f"the noise rule never follows `{brief(typed)}`: {cause}"
            help = "give that gate a rule that fits it, and remove this name; or add `optional: true`"
            yield Diagnostic(Code.NOISE_UNMATCHED, message, rule.place, help)


def _passed_over(rule: NoiseRule, typed: str, lowering: _Lowering) -> str | None:
    """A gate that the name may have been meant for. A list may hold gates that other circuits use."""
    chosen = {*(rule.qubits or ()), *(rule.operands or ())}
    for name in _spellings(typed) & lowering.calls.keys():
        for qubits in sorted(lowering.calls[name]):
            if not rule.covers(qubits) and not chosen.isdisjoint(qubits):
                return f"it acts on {brief(list(qubits))}, and the rule only on {brief(sorted(chosen))}"
    width = GATE_NAMES[typed.lower()].qubits if typed.lower() in GATE_NAMES else None
    for (name, qubits), rules in lowering.followed.items():
        is_other = name in GATE_NAMES and name not in _spellings(typed)
        if is_other and not rules and len(qubits) == width and rule.covers(qubits):
            return (
                f"the circuit has `{brief(name)}` on {brief(list(qubits))} instead, and no noise follows that"
            )
    return None


def _why_unmatched(rule: NoiseRule, idle: Sequence[str], lowering: _Lowering) -> str:
    present = [lowering.calls[name] for typed in idle for name in _spellings(typed) & lowering.calls.keys()]
    if any(rule.covers(qubits) for calls in present for qubits in calls):
        return "it stands only inside other gates: write `inside: true`"
    if present and rule.operands:
        return f"`operands` must be a gate's qubits in their order, such as {list(min(present[0]))}"
    if present:
        return "`qubits` must hold all of a gate's qubits"
    typed = next((name[:100] for name in idle if name.lower() not in GATE_NAMES), "")
    listed = f"the circuit's gates are: {', '.join(sorted(lowering.calls)[:20]) or 'none'}"
    return _NO_GATES.get(typed.lower()) or did_you_mean(typed, lowering.calls) or listed
