"""What a job cost in time and, as an MPS, in fidelity."""

import time
from collections.abc import Sequence

from flowsim.methods.stateful.protocol import Engine
from flowsim.records.results import Truncation


class Clock:
    """Splits the time between evolving and measuring, and leaves out compiling."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._last = self._now()
        self.evolve_seconds = self.measure_seconds = 0.0

    def evolved(self) -> None:
        self._engine.wait()
        self.evolve_seconds += self._lap()

    def measured(self) -> None:
        self.measure_seconds += self._lap()

    def _now(self) -> float:
        return time.perf_counter() - self._engine.compile_seconds

    def _lap(self) -> float:
        before, self._last = self._last, self._now()
        return max(self._last - before, 0.0)


class TruncationMean:
    """Over branches: the mean discarded weight and estimate, the largest bonds and the lowest bound."""

    def __init__(self) -> None:
        self.total: Truncation | None = None
        self.checks: list[float] = []
        """The fidelities that second runs have shown so far."""
        self._weight = self._checked = 0.0

    def add(self, account: Truncation | None, weight: float) -> None:
        if account is None:
            return
        self._weight += weight
        total, share = self.total or account, weight / self._weight
        self._checked += share * (max(account.fidelity_bound, min(self.checks, default=0)) - self._checked)
        self.total = Truncation(
            max(total.max_bond, account.max_bond),
            total.discarded_weight + share * (account.discarded_weight - total.discarded_weight),
            total.fidelity_estimate + share * (account.fidelity_estimate - total.fidelity_estimate),
            min(total.fidelity_bound, account.fidelity_bound),
            _largest_bonds([total, account]),
            self._checked if any(self.checks) else None,
        )


def worst_truncation(accounts: Sequence[Truncation]) -> Truncation | None:
    """The account that holds for each of several walks over one circuit."""
    if not accounts:
        return None
    return Truncation(
        max(account.max_bond for account in accounts),
        max(account.discarded_weight for account in accounts),
        min(account.fidelity_estimate for account in accounts),
        min(account.fidelity_bound for account in accounts),
        _largest_bonds(accounts),
        min(one.fidelity_checked or one.fidelity_bound for one in accounts)
        if any(one.fidelity_checked for one in accounts)
        else None,
    )


def _largest_bonds(accounts: Sequence[Truncation]) -> tuple[int, ...] | None:
    chains = [account.bonds for account in accounts if account.bonds is not None]
    return tuple(map(max, zip(*chains, strict=True))) if chains else None
