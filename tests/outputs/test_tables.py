from pathlib import PurePosixPath

import numpy as np
import pytest

from flowsim.circuit.operations import Circuit
from flowsim.config.point import Point
from flowsim.outputs import tally
from flowsim.outputs.amplitudes import Amplitudes
from flowsim.outputs.probabilities import Probabilities
from flowsim.outputs.request import Answer
from flowsim.outputs.state import SavedState
from flowsim.outputs.tables import Outcomes, ResultBudget, by_bitstring
from flowsim.runtime.accuracy import finished
from tests import oracle
from tests.methods.stateful.support import observable


def table(rows, weights):
    return Outcomes(tally.pack(np.array(rows, np.uint8)), np.array(weights), len(rows[0]))


@pytest.mark.parametrize("width", [3, 64, 130])
def test_tables_add_up_at_any_width(width):
    rng = np.random.default_rng(width)
    rows = np.unique(np.tile(rng.integers(2, size=width), (40, 1)) ^ (rng.random((40, width)) < 0.02), axis=0)
    picks, total = rng.integers(len(rows), size=(60, 200)), tally.Tally(ResultBudget())
    for pick in picks:
        total.add(table(rows[pick], np.ones(200, int)))
    found = by_bitstring(total.total(), "zero_left")
    texts = ["".join(map(str, row)) for row in rows]
    assert list(found.items()) == list(zip(texts, np.bincount(picks.ravel()), strict=True))


@pytest.mark.parametrize("shots", [300, 3000])
def test_pairing_keeps_both_tables_and_makes_them_independent(shots):
    rng, blank = np.random.default_rng(shots), np.zeros(10, np.uint8)
    sides = [table(oracle.all_bits(5), rng.multinomial(shots, np.ones(32) / 32)) for _ in range(2)]
    low, high = (
        tally.rearranged(one, range(5), range(k, k + 5), blank) for one, k in zip(sides, (0, 5), strict=True)
    )
    pairs = tally.paired([low, high], rng, ResultBudget())
    for side, bits in zip(sides, np.hsplit(pairs.bits(), 2), strict=True):
        assert np.array_equal(np.bincount(bits @ 2 ** np.arange(5), pairs.weights, 32), side.weights)
    agreeing = pairs.weights @ (pairs.bits()[:, 4] == pairs.bits()[:, 9])
    assert agreeing == pytest.approx(shots / 2, abs=2.5 * shots**0.5)


def test_bit_order_turns_every_bitstring_and_no_list():
    def turned(request, value, stderr=None):
        point = Point(Circuit(3, ()), {"": request}, bit_order="zero_right")
        return finished("", Answer((value,), "sampled", stderr and (np.array(stderr),)), point, {}, "")

    counts = turned(
        Probabilities(None, qubits=(0, 1, 2)), table([[1, 1, 0], [1, 0, 0]], [0.7, 0.3]), [1.0, 2.0]
    )
    assert list(counts.value.items()) == [("001", 0.3), ("011", 0.7)] and counts.stderr == {
        "011": 1,
        "001": 2,
    }
    assert turned(Amplitudes(("10",)), np.array([1j])).value == {"01": [0, 1]}
    assert turned(observable("Z0", "Z1"), np.array([1.0, -1.0])).value == [1, -1]
    assert turned(SavedState(), PurePosixPath("arrays/0-state.npy")).value == "arrays/0-state.npy"
