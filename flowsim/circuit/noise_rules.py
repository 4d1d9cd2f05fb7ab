"""Noise rules, and the channels that each puts after one gate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from flowsim.circuit.channels import Depolarizing, Noise, Relaxation, check_probability
from flowsim.circuit.device_noise import DeviceNoise
from flowsim.circuit.formula import brief
from flowsim.circuit.gates import GATE_NAMES
from flowsim.circuit.limits import MAX_CHANNEL_QUBITS, past_limit
from flowsim.circuit.operations import DELAY, Channel
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place

Wait: TypeAlias = tuple[float, str]
"""A delay's duration at one point: its amount and its unit."""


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
    dt: float | None = None
    """In seconds."""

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


@dataclass(frozen=True, eq=False)
class ModelRule:
    """A device's noise."""

    device: DeviceNoise
    scale: float = 1.0
    dt: float | None = None
    place: Place | None = None
    optional: bool = False

    @cached_property
    def _names(self) -> set[str]:
        return {name for name, _ in self.device.errors}

    def is_native(self, name: str) -> bool:
        """Whether a call runs as one gate, so that no noise follows those in its definition."""
        return name in self._names or name in GATE_NAMES

    def channels(self, name: str, qubits: tuple[int, ...], wait: Wait | None) -> list[Channel] | None:
        """None if the model has no entry for it."""
        device = self.device
        error = device.errors.get((name, qubits)) or device.errors.get((name, None))
        is_idle = wait is not None and qubits[0] < len(device.idle)
        if not (error or is_idle):
            return None
        try:
            found = list(error(qubits, self.scale)) if error else []
            if wait and is_idle:
                time = time_of(wait, "s", self.dt or device.dt, self.place)
                found.append(Channel(qubits, device.idle[qubits[0]].over(time * self.scale)))
        except ConfigError as fault:
            (finding,) = fault.diagnostics
            message = f"for `{brief(name)}` on {list(qubits)}: {finding.message}"
            raise ConfigError(replace(finding, message=message, place=finding.place or self.place)) from None
        return [one for one in found if not _is_identity(one)]

    def lacks(self, name: str, qubits: tuple[int, ...]) -> ConfigError:
        message = f"the device has no `{brief(name)}` on {brief(list(qubits))}, so its noise there is unknown"
        help = f"transpile the circuit for the device, whose gates are {', '.join(sorted(self._names)[:12])}"
        return ConfigError.of(Code.NOISE_UNMATCHED, message, self.place, help)

    def readout(self, qubits: int) -> Iterator[ReadoutRule]:
        rates = self.device.readout
        for qubit in range(qubits) if rates else ():
            up, down = rates.get(qubit) or rates.get(None) or (0.0, 0.0)
            yield ReadoutRule(up * self.scale, down * self.scale, (qubit,), self.place, optional=True)


Rule: TypeAlias = NoiseRule | ReadoutRule | ModelRule


def _is_identity(channel: Channel) -> bool:
    first = channel.kraus[0]
    return len(channel.kraus) == 1 and np.allclose(first, np.eye(len(first)), 0, 1e-15)


def time_of(wait: Wait, unit: str, dt: float | None, place: Place | None) -> float:
    """A delay's length in the unit of the noise's own times."""
    amount, own = wait
    if own == unit or (own == "dt" and unit == "s" and dt):
        if amount < 0:
            raise ConfigError.of(Code.CHANNEL, f"a `{DELAY}` lasts {amount:g}", place, "make it 0 or more")
        return amount * (dt if dt and own == "dt" else 1)
    message, help = {
        "?": (
            "the circuit does not tell how long a delay lasts",
            "give it a `duration`; OpenQASM 3 and QPY keep one, and OpenQASM 2 drops its unit",
        ),
        "dt": (
            "the circuit's delays are counted in `dt`, the device's sample time",
            "add it to the rule, as in `dt: 0.222 ns`, and give the rule's other times units too",
        ),
    }.get(
        own,
        ("a delay or its noise has a unit of time, and the other has none", "give each one, as in `50 us`"),
    )
    raise ConfigError.of(Code.CHANNEL, message, place, help)


def channels_of(rule: NoiseRule, name: str, qubits: tuple[int, ...], wait: Wait | None) -> list[Channel]:
    if isinstance(channel := rule.channel, Relaxation):
        time = channel.duration if wait is None else time_of(wait, channel.unit, rule.dt, rule.place)
        if time is None:
            help = "add `duration` to `thermal`; only a `delay` has one of its own"
            raise ConfigError.of(Code.MISSING_KEY, f"`{name}` has no duration", rule.place, help)
        return [Channel((qubit,), channel.over(time)) for qubit in qubits]
    if isinstance(channel, Depolarizing):
        if len(qubits) > MAX_CHANNEL_QUBITS:
            help = f"`{name}` acts on {len(qubits)}; a one-qubit channel may follow a gate of any width"
            raise past_limit("qubits in one noise channel", MAX_CHANNEL_QUBITS, rule.place, help)
        return [Channel(qubits, channel.on(len(qubits)))]
    width = len(channel[0]).bit_length() - 1
    if width == len(qubits):
        return [Channel(qubits, channel)]
    if width == 1:
        return [Channel((qubit,), channel) for qubit in qubits]
    message = f"the channel acts on {width} qubits, but `{name}` acts on {len(qubits)}"
    raise ConfigError.of(Code.CHANNEL, message, rule.place, "write one rule for each width of gate")


def readout_of(qubits: int, rules: Sequence[ReadoutRule]) -> tuple[tuple[float, float], ...]:
    """Rules on the same qubit act one after the other."""
    errors = [(0.0, 0.0)] * qubits
    for rule in rules:
        kept = 1 - rule.one_given_zero - rule.zero_given_one
        for qubit in range(qubits) if rule.qubits is None else rule.qubits:
            up, down = errors[qubit]
            errors[qubit] = (rule.one_given_zero + kept * up, rule.zero_given_one + kept * down)
    return tuple(errors) if any(map(any, errors)) else ()
