"""The `noise` section as rules, lowered into the circuit."""

from collections.abc import Sequence
from typing import Any

from flowsim.circuit import channels
from flowsim.circuit.limits import MAX_QUBITS
from flowsim.circuit.noise import NoiseRule, ReadoutRule, lower
from flowsim.circuit.operations import Circuit
from flowsim.codes import Code
from flowsim.config.circuits import Written
from flowsim.config.document import At
from flowsim.config.matrices import in_own_order, read_array
from flowsim.config.models import NoiseItem, Thermal
from flowsim.config.quantities import duration
from flowsim.config.qubits import distinct
from flowsim.config.scope import Scope
from flowsim.errors import ConfigError

_CHANNELS = (*channels.BY_PROBABILITY, "thermal", "kraus", "readout")


def with_noise(scope: Scope, written: Written, items: Sequence[NoiseItem]) -> Circuit | None:
    rules = []
    for index, item in enumerate(items):
        with scope.collecting(("noise", index)):
            qubits = written.circuit.qubits if written.circuit else MAX_QUBITS
            rules.append(_rule(scope, item, ("noise", index), qubits))
    with scope.collecting(("noise",)):
        return written.circuit and lower(written.circuit, rules, written.unbuilt.gates)
    return None


def _rule(scope: Scope, item: NoiseItem, at: At, count: int) -> NoiseRule | ReadoutRule:
    name = scope.one_of(item, _CHANNELS, at)
    qubits = None if item.qubits is None else frozenset(distinct(scope, item.qubits, (*at, "qubits"), count))
    if qubits == frozenset():
        raise scope.error(
            Code.NOISE_UNMATCHED, "the noise rule lists no qubits", (*at, "qubits"), "remove `qubits`"
        )
    if item.order is not None and name != "kraus":
        raise scope.error(
            Code.CONFLICT, "`order` goes only with `kraus`", (*at, "order"), "remove it", key=True
        )
    if name == "readout":
        if item.after is not None:
            help = "it acts on every measurement: give it a rule of its own"
            raise scope.error(Code.CONFLICT, "`readout` takes no `after`", (*at, "after"), help, key=True)
        return ReadoutRule(*_readout(scope, item.readout, (*at, name)), qubits, scope.place((*at, name)))
    if not item.after:
        raise scope.missing(
            f"`{name}` needs `after`", at, "name the gates that it follows: `after: [cx, cz]`"
        )
    with scope.placing((*at, name)):
        channel = _channel(scope, item, name, (*at, name))
    return NoiseRule(tuple(item.after), channel, qubits, scope.place((*at, "after")))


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
