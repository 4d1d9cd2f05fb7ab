"""Puts signals off. A handler that raised in mid-transfer would leave the other ranks waiting for ever."""

import signal
from typing import Any, Self

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)


class HeldSignals:
    """Within the block they collect in `pending`. Their handlers run at `deliver`, or as the block ends."""

    def __init__(self) -> None:
        self.pending: set[int] = set()
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self._handlers = {stop: handler for stop in _STOPS if callable(handler := signal.getsignal(stop))}
        for stop in self._handlers:
            signal.signal(stop, lambda number, _: self.pending.add(number))
        return self

    def __exit__(self, *_: object) -> None:
        for stop, handler in self._handlers.items():
            signal.signal(stop, handler)
        self.deliver()

    def deliver(self) -> None:
        while self.pending:
            if handler := self._handlers.get(number := self.pending.pop()):
                handler(number, None)
