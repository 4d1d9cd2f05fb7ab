"""The states of a job's branches: held while there is room, and rebuilt from their history otherwise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from flowsim.errors import BudgetError
from flowsim.methods.stateful.protocol import State

Action: TypeAlias = Callable[[State], None]


@dataclass(frozen=True, slots=True, eq=False)
class _Trail:
    """What was done to a state, the last action first. Branches share the part that they have in common."""

    action: Action
    earlier: _Trail | None


@dataclass(slots=True, eq=False)
class Parked:
    """A state that some branches will go on from."""

    trail: _Trail | None
    users: int


class States:
    """One live state and some parked ones, `capacity` in all.

    A rebuilt state went through the very same actions, so the capacity changes the time and nothing else.
    """

    def __init__(self, start: Callable[[], State], capacity: int) -> None:
        self._start = start
        self._capacity = capacity
        self._held: dict[Parked, State] = {}
        self._trail: _Trail | None = None
        self._live: State | None = None

    @property
    def live(self) -> State:
        if self._live is None:
            self._rebuild()
        assert self._live is not None
        return self._live

    def do(self, action: Action) -> None:
        """Change the live state."""
        state = self.live
        self._trail = _Trail(action, self._trail)
        try:
            action(state)
        except BudgetError:
            # An MPS grows, and may need the room that parked states have taken.
            if not self._held:
                raise
            self._capacity = len(self._held)
            self.close()

    def park(self, users: int) -> Parked:
        """Set the live state aside for this many calls of `resume`."""
        parked = Parked(self._trail, users)
        self._held[parked] = self.live
        self._live = None
        return parked

    def resume(self, parked: Parked) -> None:
        """Drop the live state, and go on from a parked one."""
        self._drop_live()
        self._trail = parked.trail
        parked.users -= 1
        self._live = self._held.pop(parked, None)
        if not parked.users or self._capacity == 1:
            return
        state = self.live
        self._make_room(2)
        try:
            self._held[parked] = state.copy()
        except BudgetError:
            self._capacity = len(self._held) + 1

    def close(self) -> None:
        """Give back every state."""
        self._drop_live()
        while self._held:
            self._held.popitem()[1].close()

    def _drop_live(self) -> None:
        if self._live is not None:
            self._live.close()
        self._live = None

    def _make_room(self, wanted: int) -> None:
        """Drop the oldest states, which have the shortest histories and are needed last."""
        while self._held and len(self._held) + wanted > self._capacity:
            self._held.pop(next(iter(self._held))).close()

    def history(self) -> list[Action]:
        """What was done to the live state, in order."""
        actions = []
        trail = self._trail
        while trail is not None:
            actions.append(trail.action)
            trail = trail.earlier
        return actions[::-1]

    def _rebuild(self) -> None:
        self._make_room(1)
        try:
            self._live = self._start()
            for action in self.history():
                action(self._live)
        except BudgetError:
            if not self._held:
                raise
            self._capacity = len(self._held)
            self.close()
            self._rebuild()
