"""The `noise` section as rules, lowered into the circuit."""

from collections.abc import Sequence
from typing import Any

from flowsim.circuit import channels
from flowsim.circuit.flow import bits_read
from flowsim.circuit.limits import MAX_QUBITS
from flowsim.circuit.noise import NoiseRule, ReadoutRule, lower
from flowsim.circuit.operations import Circuit, Gate, Measure, walk
from flowsim.codes import Code
from flowsim.config.build.circuits import ParsedCircuit
from flowsim.config.build.matrices import in_own_order, read_array
from flowsim.config.build.outputs import Requests
from flowsim.config.build.quantities import duration
from flowsim.config.build.qubits import distinct
from flowsim.config.build.scope import Scope
from flowsim.config.schema.models import NoiseItem, Thermal
from flowsim.config.yaml.document import At
from flowsim.errors import ConfigError, Diagnostic
from flowsim.outputs.counts import Counts
from flowsim.outputs.probabilities import Probabilities

_CHANNELS = (*channels.BY_PROBABILITY, "thermal", "kraus", "readout")


def with_noise(
    scope: Scope, written: ParsedCircuit, items: Sequence[NoiseItem]
) -> tuple[Circuit | None, list[ReadoutRule]]:
    """The circuit with its noise, and the rules for readout among that."""
    rules = []
    for index, item in enumerate(items):
        with scope.collecting(("noise", index)):
            qubits = written.circuit.qubits if written.circuit else MAX_QUBITS
            rules.append(_rule(scope, item, ("noise", index), qubits))
    with scope.collecting(("noise",)):
        circuit = written.circuit and lower(written.circuit, rules, written.unbuilt.gates)
        return circuit, [rule for rule in rules if isinstance(rule, ReadoutRule)]
    return None, []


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


def _rule(scope: Scope, item: NoiseItem, at: At, count: int) -> NoiseRule | ReadoutRule:
    name = scope.one_of(item, _CHANNELS, at)
    qubits, operands = (_qubits(scope, item, key, at, count) for key in ("qubits", "operands"))
    if qubits and operands:
        scope.one_of(item, ("qubits", "operands"), at)
    if item.order is not None and name != "kraus":
        raise scope.error(
            Code.CONFLICT, "`order` goes only with `kraus`", (*at, "order"), "remove it", key=True
        )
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
        channel = _channel(scope, item, name, (*at, name))
    place = scope.place((*at, "after"))
    return NoiseRule(tuple(item.after), channel, qubits, place, operands, item.inside, bool(item.optional))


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


def _thermal(scope: Scope, thermal: Thermal, at: At) -> channels.Noise:
    t1, t2, time = (duration(scope, getattr(thermal, key), (*at, key)) for key in Thermal.known_keys())
    if not t1[1] == t2[1] == time[1]:
        message = "some of the three times have a unit, and some have none"
        raise ConfigError.of(Code.CHANNEL, message, help="give each a unit, as in `50 us`")
    return channels.thermal(t1[0], t2[0], time[0])


def _readout(scope: Scope, raw: Any, at: At) -> tuple[float, float]:
    if not isinstance(raw, list):
        return scope.number(raw, at), scope.number(raw, at)
    if len(raw) != 2:
        message = f"`readout` takes one probability or two, not {len(raw)}"
        raise scope.error(
            Code.CHANNEL, message, at, "write `[p(1|0), p(0|1)]`, and choose qubits by `qubits`"
        )
    return scope.number(raw[0], (*at, 0)), scope.number(raw[1], (*at, 1))
