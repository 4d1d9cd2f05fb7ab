"""The lowering of noise rules into a circuit, as Channels after the gates that they name."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from flowsim.circuit.expression import Expression, evaluate
from flowsim.circuit.flow import bits_read, qubits_of
from flowsim.circuit.formula import brief
from flowsim.circuit.gate_names import gate_help
from flowsim.circuit.gates import GATE_NAMES
from flowsim.circuit.limits import MAX_OPERATIONS, too_many_operations
from flowsim.circuit.modifiers import written_as
from flowsim.circuit.noise_rules import ModelRule, NoiseRule, ReadoutRule, Rule, Wait, channels_of, readout_of
from flowsim.circuit.operations import (
    DELAY,
    PAULI_ROTATION,
    UNITARY,
    Channel,
    Circuit,
    Composite,
    Evolution,
    Gate,
    If,
    Measure,
    Operation,
    Reset,
    While,
    gates_in,
    walk,
)
from flowsim.circuit.trotter import commutes, product_formula
from flowsim.codes import Code
from flowsim.errors import ConfigError, Diagnostic

MEASURE, RESET = "measure", "reset"
_NO_GATES = {
    MEASURE: "for errors in measuring, write the rule `{readout: P}`",
    "evolve": "give it `trotter`, and name its gates, such as `rzz`; or name an `id` gate after it",
}


class _Call(NamedTuple):
    """All that decides the channels after a gate."""

    name: str
    qubits: tuple[int, ...]
    is_inside: bool = False
    is_term: bool = False
    """A term of a product formula answers to `pauli_rotation` as well as to its own name."""
    wait: Wait | None = None
    known_as: str = ""
    """What a device's model is asked for, if it is."""
    must_exist: bool = False


def lower(
    circuit: Circuit,
    rules: Sequence[Rule] = (),
    unbuilt: Collection[str] = (),
    value: Callable[[Expression], float] = lambda amount: evaluate(amount, {}),
) -> Circuit:
    """The circuit with the rules' channels in it, its `readout` set, and no Composite left.

    Raises ConfigError with a finding for each rule that could miss gates that it was meant for.
    A rule may also match the `unbuilt` gates, which were written but are not in the circuit.
    `value` works out the durations of delays.
    """
    lowering = _Lowering([rule for rule in rules if not isinstance(rule, ReadoutRule)], value)
    operations = lowering.of(circuit.operations)
    if lowering.afterwards:
        operations = _with_final_measurements(operations, lowering.afterwards)
    written = {*map(_own_name, unbuilt)}
    unmatched = (finding for rule in rules for finding in _unmatched(rule, lowering, written))
    if findings := [*lowering.findings.values(), *unmatched] or [*_unseen(operations, lowering)]:
        raise ConfigError(*findings)
    readout = [
        own
        for rule in rules
        if not isinstance(rule, NoiseRule)
        for own in (rule.readout(circuit.qubits) if isinstance(rule, ModelRule) else [rule])
    ]
    return replace(
        circuit, operations=operations, readout=readout_of(circuit.qubits, readout) or circuit.readout
    )


def _with_final_measurements(
    operations: Sequence[Operation], afterwards: Container[int]
) -> tuple[Operation, ...]:
    """Noise that follows a qubit's final measurement is left out, as outputs are read before that."""
    waiting: dict[int, list[int]] = defaultdict(list)
    busy, read, dropped = set[int](), set[int](), set[int]()
    for index in reversed(range(len(operations))):
        operation = operations[index]
        if isinstance(operation, Channel) and id(operation) in afterwards:
            waiting[operation.qubits[0]].append(index)
            continue
        if isinstance(operation, Measure) and operation.qubit not in busy and operation.bit not in read:
            dropped.update(waiting[operation.qubit])
        busy.update(qubits_of(operation))
        read.update(() if isinstance(operation, Gate) else bits_read(operation))
    return tuple(operation for index, operation in enumerate(operations) if index not in dropped)


def _unseen(operations: Sequence[Operation], lowering: "_Lowering") -> Iterator[Diagnostic]:
    """A finding for each rule that follows nothing but final measurements."""
    kept = set(map(id, walk(operations))) if lowering.afterwards else set()
    for rule in lowering.rules_after(MEASURE):
        own = (channel for channel, its in lowering.afterwards.items() if its == (rule, MEASURE))
        if not rule.optional and kept.isdisjoint(own):
            message = "noise after `measure` changes no output here, as nothing acts on a measured qubit"
            yield Diagnostic(Code.NOISE_UNMATCHED, message, rule.place, _NO_GATES[MEASURE])


def _own_name(name: str) -> str:
    return GATE_NAMES[name].name if name in GATE_NAMES else name


def _spellings(typed: str) -> set[str]:
    """What a name matches: a built-in gate in any letter case, and a file's own gate as spelled."""
    return {typed, _own_name(typed.lower())}


class _Lowering:
    """One walk over a circuit. Gates of the same name on the same qubits share their Channels."""

    def __init__(self, rules: Sequence[NoiseRule | ModelRule], value: Callable[[Expression], float]) -> None:
        self.findings: dict[NoiseRule, Diagnostic] = {}
        self.calls: dict[str, set[tuple[int, ...]]] = defaultdict(set)
        """Where each gate stands, at any depth."""
        self.followed: dict[tuple[str, tuple[int, ...]], set[NoiseRule]] = defaultdict(set)
        self.modelled: set[ModelRule] = set()
        """Those that have an entry for some gate of the circuit."""
        self.afterwards: dict[int, tuple[Rule, str]] = {}
        """By their identities, the channels that follow a measurement or a delay."""
        self._value, self._place = value, rules[0].place if rules else None
        self._models = [rule for rule in rules if isinstance(rule, ModelRule)]
        self._strict = next((rule for rule in self._models if rule.device.is_complete), None)
        self._rules: dict[str, list[NoiseRule]] = {}
        for rule in (rule for rule in rules if isinstance(rule, NoiseRule)):
            for name in set().union(*map(_spellings, rule.after)):
                self._rules.setdefault(name, []).append(rule)
        self._channels: dict[_Call, list[Channel]] = {}
        self._positions = {rule: position for position, rule in enumerate(rules)}
        self._unpacked: dict[tuple[int, frozenset[str], bool], list[Operation]] = {}
        self._exact = cache(_as_gates_if_exact)
        self._before_measuring = cache(self._measurement_errors)

    def of(self, operations: Iterable[Operation]) -> tuple[Operation, ...]:
        lowered: list[Operation] = []
        is_noisy = bool(self._positions)
        for operation in operations:
            if isinstance(operation, If):
                lowered.append(If(operation.condition, self.of(operation.then), self.of(operation.otherwise)))
            elif isinstance(operation, While):
                lowered.append(replace(operation, body=self.of(operation.body)))
            elif is_noisy and isinstance(operation, Gate | Composite):
                self._add(operation, (), lowered)
            elif is_noisy and isinstance(operation, Measure):
                lowered += [*self._before_measuring(operation.qubit), operation]
                lowered += self._after(_Call(MEASURE, (operation.qubit,)))
            elif is_noisy and isinstance(operation, Reset):
                lowered += [operation, *self._after(_Call(RESET, (operation.qubit,), known_as=RESET))]
            elif isinstance(operation, Composite):
                lowered += gates_in(operation.body)
            elif isinstance(operation, Evolution):
                if self._strict:
                    raise self._strict.lacks("evolve", operation.hamiltonian.qubits)
                lowered += self._exact(operation)
            else:
                lowered.append(operation)
        return tuple(lowered)

    def rules_after(self, name: str) -> Sequence[NoiseRule]:
        return self._rules.get(name, ())

    def _measurement_errors(self, qubit: int) -> list[Channel]:
        found = {rule: rule.channels(MEASURE, (qubit,), None) for rule in self._models}
        self.modelled.update(rule for rule, own in found.items() if own is not None)
        return [channel for own in found.values() for channel in own or ()]

    def _is_native(self, callers: Sequence[str]) -> bool:
        return any(rule.is_native(name) for rule in self._models for name in callers)

    def _add(self, step: Gate | Composite, callers: tuple[str, ...], lowered: list[Operation]) -> None:
        """A call takes the noise of its name once, also where its body is the built-in gate of that name."""
        name, qubits = written_as(step)
        name = known_as = _own_name(name)
        wait = None
        if isinstance(step, Gate):
            lowered.append(step)
        else:
            lowered += self._body(step, (*callers, name))
            known_as = name if self._strict else step.label or name
            if step.duration and (self._models or DELAY in self._rules):
                wait = self._value(step.duration.amount), step.duration.unit
        if qubits and name not in callers:
            is_term = isinstance(step, Gate) and bool(step.paulis) and name == step.name != PAULI_ROTATION
            known_as *= bool(self._models) and not self._is_native(callers)
            is_whole = isinstance(step, Gate) or self._is_native([name]) or name == UNITARY
            call = _Call(name, qubits, bool(callers), is_term, wait, known_as, is_whole and not wait)
            lowered += self._after(call, callers)
        if len(lowered) > MAX_OPERATIONS:
            raise too_many_operations(self._place)

    def _body(self, call: Composite, callers: tuple[str, ...]) -> list[Operation]:
        key = id(call), frozenset(self._rules.keys() & callers), self._is_native(callers)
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

    def _after(self, call: _Call, callers: tuple[str, ...] = ()) -> list[Channel]:
        name, qubits, _, is_term, wait, known_as, must_exist = call
        if call not in self._channels:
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
            found: dict[NoiseRule | ModelRule, list[Channel]] = {
                rule: channels_of(rule, name, qubits, wait) for rule in rules
            }
            for model in self._models if known_as else ():
                if (own := model.channels(known_as, qubits, wait)) is not None:
                    found[model] = own
                    self.modelled.add(model)
                elif must_exist and model.device.is_complete:
                    raise model.lacks(known_as, qubits)
            ordered = sorted(found, key=self._positions.__getitem__)
            self._channels[call] = [channel for rule in ordered for channel in found[rule]]
            if name in (MEASURE, DELAY):
                self.afterwards |= {id(channel): (rule, name) for rule in ordered for channel in found[rule]}
        return self._channels[call]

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


def _unmatched(rule: Rule, lowering: _Lowering, written: set[str]) -> Iterator[Diagnostic]:
    """A finding for each of the rule's gates that it never follows, unless that can be no oversight."""
    if isinstance(rule, ModelRule) and not (rule.optional or rule in lowering.modelled):
        gates = sorted({name for name, _ in rule.device.errors})
        if gates and written.isdisjoint(gates):
            help = f"transpile the circuit to the model's gates, which are {brief(', '.join(gates), 200)}"
            yield Diagnostic(
                Code.NOISE_UNMATCHED, "the model matches no gate of the circuit", rule.place, help
            )
    if not isinstance(rule, NoiseRule) or rule in lowering.findings:
        return
    followed = {name for (name, _), rules in lowering.followed.items() if rule in rules} | written
    idle = [typed for typed in rule.after if followed.isdisjoint(_spellings(typed))]
    known = {*GATE_NAMES, UNITARY, PAULI_ROTATION, MEASURE, RESET, DELAY, *lowering.calls}
    if len(idle) == len(rule.after) and not rule.optional:
        names = brief(", ".join(f"`{name}`" for name in rule.after), 200)
        message = f"the noise rule after {names} matches no gate"
        yield Diagnostic(Code.NOISE_UNMATCHED, message, rule.place, _why_unmatched(rule, idle, lowering))
        return
    for typed in () if rule.optional else idle:
        if known.isdisjoint(_spellings(typed)):
            message = f"`{brief(typed)}` is neither a built-in gate nor one that the circuit calls"
            help = _NO_GATES.get(typed.lower()) or gate_help(typed, known)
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
    typed = next((name[:100] for name in idle if name.lower() not in {*GATE_NAMES, RESET, DELAY}), "")
    listed = f"the circuit's gates are: {', '.join(sorted(lowering.calls)[:20]) or 'none'}"
    return _NO_GATES.get(typed.lower()) or gate_help(typed, lowering.calls) or listed
