"""The simulated time at which a circuit passes its snapshots."""

import math
from functools import cache
from itertools import pairwise

from flowsim.circuit.expression import Values, evaluate
from flowsim.circuit.operations import Circuit, Snapshot


def snapshot_times(circuit: Circuit, name: str, values: Values) -> list[float] | None:
    """None unless time passes between every two passes. Evolving backwards takes time too."""
    times, now = [], 0.0
    length = cache(lambda span: abs(evaluate(span, values)))
    for event in circuit.timeline:
        if not isinstance(event, Snapshot):
            now += length(event)
        elif event.name == name:
            times.append(float(f"{now:.12g}"))
    return times if times and math.isfinite(now) and all(a < b for a, b in pairwise(times)) else None
