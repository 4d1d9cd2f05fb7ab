"""Rank 0 gives orders, and every rank carries them out."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any, NamedTuple, TypeVar

from flowsim.methods.stateful.signals import HeldSignals
from flowsim.methods.statevector.mpi.world import Abandoned, World

Result = TypeVar("Result")


class Handle:
    """As an order's argument, it stands for each rank's own object. With no number, the others have None."""

    def __init__(self, value: Any, number: int | None = None) -> None:
        self.value, self.number = value, number

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (None, self.number)


class _Order(NamedTuple):
    function: Callable[..., Any] | None
    """None dismisses the rank_group."""
    arguments: Sequence[Any] = ()
    keep_as: int | None = None
    forget: Sequence[int] = ()
    is_stoppable: bool = False


class RankGroup:
    """A signal to any rank takes effect on rank 0, and only where all ranks can stop together."""

    def __init__(self) -> None:
        self.world = World()
        self.world.before_agreeing, self.world.after_agreeing = self._report_signal, self._hear_signal
        self._numbers = count()
        self._kept: dict[int | None, Any] = {}
        self._forgotten: list[int] = []
        self._signals = HeldSignals()
        self._is_stoppable = False

    def order(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Have all ranks call a function. Returns rank 0's result, or raises what any rank raised."""
        result: Result = self._give(_Order(function, arguments, is_stoppable=True))
        return result

    def tidy(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """An order that no signal cuts short."""
        result: Result = self._give(_Order(function, arguments))
        return result

    def make(self, function: Callable[..., Any], *arguments: Any) -> Handle:
        """An order whose result each rank keeps, for as long as the handle lives."""
        number = next(self._numbers)
        handle = Handle(None, number)
        weakref.finalize(handle, self._forgotten.append, number)
        handle.value = self._give(_Order(function, arguments, number, is_stoppable=True))
        return handle

    def dismiss(self) -> None:
        self._give(_Order(None))

    def serve(self) -> None:
        """On the other ranks: carry out orders until dismissed."""
        with self._signals:
            while (order := self.world.broadcast(None)).function:
                for number in order.forget:
                    self._kept.pop(number, None)
                # Rank 0 has been told of any failure, and reports it.
                with suppress(Exception):
                    self._follow(order)
            self._signals.pending.clear()

    def _follow(self, order: _Order) -> None:
        result = self._carry_out(order, lambda handle: self._kept.get(handle.number))
        if order.keep_as is not None:
            self._kept[order.keep_as] = result

    def _give(self, order: _Order) -> Any:
        with self._signals:
            forget = [self._forgotten.pop() for _ in range(len(self._forgotten))]
            self.world.broadcast(order._replace(forget=forget))
            try:
                return order.function and self._carry_out(order, lambda handle: handle.value)
            except Abandoned as abandoned:
                raise abandoned.error from None

    def _carry_out(self, order: _Order, resolve: Callable[[Handle], Any]) -> Any:
        assert order.function
        self._is_stoppable = order.is_stoppable
        try:
            result = order.function(
                *(resolve(one) if type(one) is Handle else one for one in order.arguments)
            )
            self.world.agree()
        except Abandoned:
            raise
        except BaseException as fault:
            self.world.confess(fault)
            raise
        return result

    def _report_signal(self) -> int:
        if not self._is_stoppable or not self._signals.pending:
            return 0
        if self.world.rank:
            return self._signals.pending.pop()
        self._signals.deliver()
        return 0

    def _hear_signal(self, number: int) -> None:
        if number and not self.world.rank:
            self._signals.pending.add(number)


@cache
def rank_group() -> RankGroup:
    return RankGroup()
