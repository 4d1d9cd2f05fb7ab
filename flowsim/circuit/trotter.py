"""Product formulas: exp(-iHt) as a rotation for each term of H."""

from collections.abc import Iterator
from itertools import combinations

from flowsim.circuit.expression import Expression, folded
from flowsim.circuit.operations import PAULI_ROTATION, Gate
from flowsim.circuit.pauli import PauliString, PauliSum

ORDERS = (1, 2, 4)
NAMED_ROTATIONS = {letters: f"r{letters.lower()}" for letters in ("X", "Y", "Z", "XX", "YY", "ZZ")}
_SUZUKI = 1 / (4 - 4 ** (1 / 3))
_MOST_COMPARED = 300


def rotation(string: PauliString, angle: Expression) -> Gate:
    """exp(-i angle P/2), as `rx`, `rzz` and so on where it has such a name."""
    factors = dict(string.factors())
    if not factors:
        return Gate("global_phase", (), (folded("*", -0.5, angle),))
    letters = "".join(factors.values())
    return Gate(NAMED_ROTATIONS.get(letters, PAULI_ROTATION), tuple(factors), (angle,), paulis=letters)


def step_length(terms: int, order: int) -> int:
    """The gates of one step."""
    return {1: terms, 2: 2 * terms - 1, 4: 5 * (2 * terms - 1)}[order]


def product_formula(hamiltonian: PauliSum, time: Expression, steps: int = 1, order: int = 1) -> list[Gate]:
    """Lie and Trotter's, or Suzuki's of order 2 or 4. The first term acts first.

    >>> ising = PauliSum((PauliString(0, 3), PauliString(1, 0)), (1.0, 0.5))
    >>> [(gate.name, *gate.params) for gate in product_formula(ising, 0.5, order=2)]
    [('rzz', 0.5), ('rx', 0.5), ('rzz', 0.5)]
    """

    def turns(share: float) -> Iterator[Gate]:
        span = folded("*", 2 * share / steps, time)
        for string, coefficient in zip(hamiltonian.strings, hamiltonian.coefficients, strict=True):
            yield rotation(string, span if coefficient == 1 else folded("*", coefficient, span))

    def symmetric(share: float) -> list[Gate]:
        *halves, _ = turns(share / 2)
        *_, middle = turns(share)
        return [*halves, middle, *halves[::-1]]

    if order == 4:
        outer = 2 * symmetric(_SUZUKI)
        return (outer + symmetric(1 - 4 * _SUZUKI) + outer) * steps
    return (symmetric(1) if order == 2 else list(turns(1))) * steps


def commutes(hamiltonian: PauliSum) -> bool:
    """Whether the terms are known to commute, so that one step of first order is exact."""
    strings = hamiltonian.strings
    if not any(one.x for one in strings) or not any(one.z for one in strings):
        return True
    return len(strings) <= _MOST_COMPARED and all(a.commutes_with(b) for a, b in combinations(strings, 2))
