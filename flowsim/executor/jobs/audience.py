"""Who a walk is for."""

from collections.abc import Mapping
from functools import cached_property

from flowsim.circuit.requests import Counts
from flowsim.engines.protocol import State
from flowsim.executor.jobs.accounts import Clock, TruncationMean
from flowsim.executor.jobs.branch import Branch
from flowsim.executor.jobs.program import Program
from flowsim.executor.jobs.readers import Reader


class Audience:
    """The readers of one walk: its own, and the riders, who leave when it parts."""

    def __init__(self, program: Program, own: list[Reader], riders: list[Reader], clock: Clock) -> None:
        self._program, self._clock = program, clock
        self.own, self.riders = own, riders
        self.stop = self._last_step()
        """The step from which there is nothing more to read."""
        self.counts_shots = isinstance(own[0].request, Counts)
        self.truncation = TruncationMean()
        self.dropped = 0.0
        """The probability of the outcomes that were not followed, and the distances of merged states."""

    def _last_step(self) -> int:
        return max(self._program.ends[reader.request.at] for reader in self.own + self.riders)

    @cached_property
    def observed(self) -> Mapping[str | None, frozenset[int]]:
        """The classical bits that are read at each snapshot and, under None, at the end."""
        observed: dict[str | None, frozenset[int]] = {}
        for reader in self.own:
            observed[reader.request.at] = observed.get(reader.request.at, frozenset()) | reader.stored_bits
        return observed

    def read(self, at: str | None, turn: int, branch: Branch, state: State) -> None:
        """A branch passes a snapshot or, for None, has ended."""
        self._clock.evolved()
        for reader in self.own:
            if reader.request.at == at:
                reader.read(turn, branch.load, branch, state)
        for reader in self.riders:
            if reader.request.at == at:
                load = reader.request.shots if isinstance(reader.request, Counts) else 1.0
                reader.read(turn, load, branch, state)
        self._clock.measured()

    def part(self) -> None:
        """The state has stopped being the one that every shot has."""
        if self.riders:
            self.riders = []
            self.stop = self._last_step()


class Scouts(Audience):
    """Goes as far as these readers would, but notes only how likely the histories are."""

    def __init__(self, readers: list[Reader], program: Program, clock: Clock) -> None:
        super().__init__(program, readers, [], clock)
        self.likeliest = 0.0

    def read(self, at: str | None, turn: int, branch: Branch, state: State) -> None:
        if at is None:
            self.likeliest = max(self.likeliest, branch.chance)
