"""The simulated time at which a circuit passes its snapshots."""

import math
from functools import lru_cache
from itertools import pairwise

from flowsim.circuit.expression import Expression, Values, evaluate
from flowsim.circuit.operations import Circuit, Snapshot


def snapshot_times(circuit: Circuit, name: str, values: Values) -> list[float] | None:
    """None unless time passes between every two passes. Evolving backwards takes time too."""
    times = _times(circuit, name, tuple(abs(evaluate(span, values)) for span in _spans(circuit)))
    return None if times is None else list(times)


@lru_cache(4)
def _spans(circuit: Circuit) -> dict[Expression, int]:
    distinct = dict.fromkeys(event for event in circuit.timeline if not isinstance(event, Snapshot))
    return {span: number for number, span in enumerate(distinct)}


@lru_cache(8)
def _times(circuit: Circuit, name: str, lengths: tuple[float, ...]) -> tuple[float, ...] | None:
    """The outputs of a snapshot share them, and so do the points of most sweeps."""
    times, now, spans = [], 0.0, _spans(circuit)
    for event in circuit.timeline:
        if not isinstance(event, Snapshot):
            now += lengths[spans[event]]
        elif event.name == name:
            times.append(float(f"{now:.12g}"))
    return tuple(times) if times and math.isfinite(now) and all(a < b for a, b in pairwise(times)) else None
