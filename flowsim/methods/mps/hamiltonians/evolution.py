"""exp(-iHt) on a chain, by a splitting of sixth order whose step one of fourth order controls.

The distance between the two is the fourth-order error. It is counted, though the better state is kept.
The coefficients are those of Blanes and Moan, J. Comput. Appl. Math. 142, 313 (2002).
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain, cycle
from typing import Any

import numpy as np

from flowsim.circuit.bits import members_of
from flowsim.circuit.gates import Matrix
from flowsim.circuit.operations import UNITARY, Block, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.circuit.trotter import rotation
from flowsim.methods.mps.algebra.base import Reals
from flowsim.methods.mps.reading.overlap import distance_between
from flowsim.methods.mps.routing import Router
from flowsim.methods.stateful.hamiltonian import Hamiltonian, matrix_of

_RESOLUTION = {8: 3e-5, 16: 5e-7}
"""By the bytes of an element: the least distance between two chains that rounding leaves visible."""
_FIRST_STEP, _LONGEST_STEP, _SHORTEST_STEP = 0.4, 2.0, 0.01
"""Times the Hamiltonian's local norm."""
_UNCHECKED_STEPS = 3


def _stages(outer: Sequence[float], inner: Sequence[float]) -> tuple[float, ...]:
    """A symmetric splitting of two parts, as sweeps over any number of them, forwards and back in turn."""
    halves, last = [], 0.0
    for length in chain.from_iterable(zip(outer, (*inner, 0.5 - sum(inner)), strict=True)):
        halves.append(last := length - last)
    return *halves, *reversed(halves)


FOURTH = _stages(
    (0.0792036964311957, 0.353172906049774, -0.0420650803577195), (0.209515106613362, -0.143851773179818)
)
SIXTH = _stages(
    (0.0502627644003922, 0.413514300428344, 0.0450798897943977, -0.188054853819569, 0.541960678450780),
    (0.148816447901042, -0.132385865767784, 0.067307604692185, 0.432666402578175),
)


@dataclass(frozen=True)
class Pace:
    """What the last check of a state's evolution found."""

    key: str = ""
    step: float = 0.0
    """The longest that should do."""
    checked: float = 0.0
    error: float = 0.0
    """Of the step that was checked."""
    since: int = 0


class Splitting:
    """Terms on the same one or two qubits are exponentiated together, and wider ones one by one."""

    def __init__(self, hamiltonian: Hamiltonian, site_of: Sequence[int]) -> None:
        by_support: dict[tuple[int, ...], list[tuple[PauliString, float]]] = defaultdict(list)
        for string, coefficient in hamiltonian.terms():
            by_support[tuple(members_of(string.x | string.z))].append((string, coefficient))
        pairs: dict[int, list[tuple[int, ...]]] = defaultdict(list)
        for support in by_support:
            for qubit in support if len(support) == 2 else ():
                pairs[qubit].append(support)
        for qubit, own in pairs.items():
            for string, coefficient in by_support.pop((qubit,), ()):
                for support in own:
                    by_support[support].append((string, coefficient / len(own)))

        def place(support: tuple[int, ...]) -> tuple[int, ...]:
            """Neighbours come in two layers, and the others in an order that suits a travelling qubit."""
            sites = sorted(site_of[qubit] for qubit in support)
            return (sites[0] % 2 if sites[-1] - sites[0] < 2 else 2), *sites

        self._parts: list[Callable[[float], Gate]] = []
        for support in sorted(by_support, key=place):
            if len(support) > 2:
                self._parts += (partial(_rotation, *term) for term in by_support[support])
            else:
                self._parts.append(
                    partial(_exponential, support, *np.linalg.eigh(matrix_of(by_support[support], support)))
                )

    def block(self, stages: Sequence[float], time: float) -> Block:
        orders = cycle((self._parts, self._parts[::-1]))
        return Block(
            part(share * time) for share, parts in zip(stages, orders, strict=False) for part in parts
        )


def _rotation(string: PauliString, coefficient: float, time: float) -> Gate:
    return rotation(string, 2 * coefficient * time)


def _exponential(qubits: tuple[int, ...], values: Reals, vectors: Matrix, time: float) -> Gate:
    return Gate(UNITARY, qubits, matrix=vectors * np.exp(-1j * time * values) @ vectors.conj().T)


def evolving(
    router: Router, hamiltonian: Hamiltonian, time: float, pace: Pace, start: Any
) -> Iterator[tuple[Router, Pace, tuple[float, float, list[int]]]]:
    """A step is short enough once its error is lost in rounding, or in what its splits drop.

    Before each step and at the end it gives the state, with a position: the share done, the time left, and
    the sites that the qubits had at first.
    """
    _, left, sites = start or (0.0, abs(time), router.site_of.copy())
    if not start:
        router.phase *= complex(np.exp(-1j * hamiltonian.constant * time))
    if not (unit := hamiltonian.local_norm):
        return
    key = hashlib.sha256(
        str([f"{x:x},{z:x}" for x, z in hamiltonian.strings]).encode() + hamiltonian.coefficients.tobytes()
    ).hexdigest()
    pace = pace if pace.key == key else Pace(key, _FIRST_STEP / unit)
    block = lru_cache(2)(Splitting(hamiltonian, sites).block)
    while left:
        yield router, pace, (1 - left / abs(time), left, sites)
        steps = math.ceil(left / pace.step - 1e-9) or 1
        step = pace.checked if abs(left / steps - pace.checked) < 1e-12 * pace.checked else left / steps
        if step <= pace.checked and pace.since < _UNCHECKED_STEPS:
            router.apply(block(SIXTH, math.copysign(step, time)), {})
            error, pace = pace.error * (step / pace.checked) ** 5, replace(pace, since=pace.since + 1)
        else:
            fine, coarse = router.copy(), router.copy()
            for trial, stages in ((fine, SIXTH), (coarse, FOURTH)):
                trial.apply(block(stages, math.copysign(step, time)), {})
                trial.send_all_home()
            error = distance_between(fine.chain, coarse.chain)
            dropped = (
                max(one.chain.account.discarded for one in (fine, coarse)) - router.chain.account.discarded
            )
            allowed = max(_RESOLUTION[np.dtype(fine.chain.dtype).itemsize], 4 * math.sqrt(max(dropped, 0)))
            longer = step * min(0.9 * (allowed / max(error, 1e-300)) ** 0.2, 1.5)
            if error > allowed and step * unit > _SHORTEST_STEP:
                pace = Pace(key, longer)
                continue
            router, pace = (
                fine,
                Pace(key, min(max(longer, step, pace.step), _LONGEST_STEP / unit), step, error),
            )
            del fine, coarse, trial
        router.chain.account.angle += error
        left = left - step if steps > 1 else 0.0
    yield router, pace, (1.0, 0.0, sites)
