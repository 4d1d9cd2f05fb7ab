"""A state's fidelity, judged by a second run of its circuit at another bond cap.

The discarded weights say well how two runs' errors compare, but not how large they are: errors that add up in
phase, as in small Trotter steps, pass them many times over. The overlap of the two runs gives that scale.
"""

import math
from collections.abc import Iterator

from flowsim.methods.mps.chain import Chain
from flowsim.methods.mps.reading.overlap import overlap
from flowsim.methods.mps.truncation import Account, Rule
from flowsim.methods.runner import Settings
from flowsim.records.settings import DEFAULT_CUTOFF

_FINER_MARGIN, _COARSER_MARGIN = 1.05, 1.25
"""Factors on the angle. The second is for the ratio of the two errors, on which a coarser run leans."""
_SATURATED_ANGLE = 1.0
_FINER_CUTOFF = 0.01


def second_rules(settings: Settings, account: Account) -> Iterator[Rule]:
    """Twice the bond that was reached if the plan has room for that, and else half of it."""
    rule, most_bond = Rule.of(settings), settings.options.check_bond or 1
    if 2 * account.max_bond <= most_bond:
        finest = min(rule.cutoff, DEFAULT_CUTOFF[settings.precision])
        yield Rule(max(rule.cutoff * _FINER_CUTOFF, finest), 2 * account.max_bond)
    if account.max_bond > 1:
        yield Rule(rule.cutoff, min(account.max_bond // 2, most_bond))


def fidelity_of(own: Chain, other: Chain) -> float | None:
    """Of `own` with the true state. Both chains are normalised, and hold the qubits in one order."""
    between = math.acos(min(abs(overlap(own, other)), 1.0))
    better, worse = sorted((own.account.discarded, other.account.discarded))
    if better >= worse or between > _SATURATED_ANGLE:
        return None
    # The worse run's error is the better one's, and at right angles to that the distance between them.
    angle = between / math.sqrt(1 - better / worse)
    angle *= _FINER_MARGIN if own.account.discarded == worse else _COARSER_MARGIN * math.sqrt(better / worse)
    angle = min(angle, between + other.account.total_angle())
    return math.cos(min(angle, math.pi / 2)) ** 2
