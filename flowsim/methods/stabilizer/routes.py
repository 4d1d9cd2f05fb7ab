"""Which of the three ways answers a request. The plan and the runner both ask this."""

from typing import Literal, TypeAlias

from flowsim.circuit.operations import Circuit
from flowsim.methods.stabilizer import sizes
from flowsim.methods.stabilizer.script import MAX_CONDITION_BITS, Feedback, script_of
from flowsim.methods.stateful.program import Misread
from flowsim.outputs.measured import Measured
from flowsim.outputs.request import Average, Request

MAX_TRANSFORM_BITS = 16
"""A mixture's probabilities or entropy come from the means of at most 2 to this power of strings."""

Route: TypeAlias = Literal["frames", "heisenberg", "tableau"]


def route_of(circuit: Circuit, request: Request) -> Route:
    script, reads = script_of(circuit), request.reads
    if not script.is_flat or not script.flow.is_mixture(request.at):
        return "frames" if script.is_flat and reads.shots else "tableau"
    if reads.shots:
        return "frames"
    if isinstance(request, Average) and reads.rows:
        return "tableau"
    is_narrow = all(len(bits) <= MAX_CONDITION_BITS for bits in script.condition_bits)
    return "heisenberg" if is_narrow and transform_bits(request) <= MAX_TRANSFORM_BITS else "tableau"


def transform_bits(request: Request) -> int:
    """Of the strings that its value follows from, if it does not name them."""
    return (
        request.width
        if isinstance(request, Measured)
        else 2 * max(map(len, request.reads.subsystems), default=0)
    )


def string_count(request: Request) -> int:
    return len(request.reads.strings) if isinstance(request, Average) else 1 << transform_bits(request)


def wire_count(circuit: Circuit) -> int:
    return circuit.qubits + script_of(circuit).written_bits


def frame_rows(circuit: Circuit) -> int:
    """The bits that a shot holds: two for each qubit, and its records."""
    return 3 * circuit.qubits + script_of(circuit).records


def most_terms(circuit: Circuit, strings: int) -> int:
    """Held at once, where this many strings are carried back."""
    script, wires = script_of(circuit), wire_count(circuit)
    may_split = script.condition_bits or any(isinstance(step, Misread) for step in script.steps)
    return sizes.most_terms(wires) if may_split else min(strings, sizes.batch_strings(wires))


def is_sure_to_fit(circuit: Circuit) -> bool:
    """Whether splitting cannot outgrow the room: each condition reads one bit, and no noise hangs on it."""
    script = script_of(circuit)
    splits = sum(
        isinstance(step, Misread) or (isinstance(step, Feedback) and step.noise.errors.chances != (1.0,))
        for step in script.steps
    )
    return splits + sum(len(bits) for bits in script.condition_bits if len(bits) > 1) <= 8
