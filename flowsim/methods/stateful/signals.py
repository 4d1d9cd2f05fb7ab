"""Puts signals off, for as long as a handler that raised would spoil a state or strand other ranks."""

import _thread
import signal
import threading
import time
from typing import Any, Self

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)
_ECHO_SECONDS = 0.5


class HeldSignals:
    """Within the block they collect in `pending`. Their handlers run at `deliver`, or as the block ends.

    With a `grace`, one waits for no more seconds than that, and a second one does not wait at all.
    """

    def __init__(self, grace: float | None = None) -> None:
        self.pending: set[int] = set()
        self.grace = grace
        self._handlers: dict[int, Any] = {}
        self._timer: threading.Timer | None = None
        self._since = 0.0

    def __enter__(self) -> Self:
        stops = _STOPS if threading.current_thread() is threading.main_thread() else ()
        self._handlers = {stop: handler for stop in stops if callable(handler := signal.getsignal(stop))}
        for stop in self._handlers:
            signal.signal(stop, self._hold)
        return self

    def __exit__(self, *_: object) -> None:
        for stop, handler in self._handlers.items():
            signal.signal(stop, handler)
        self.deliver()

    def release(self) -> None:
        """While work is being saved: a further request stops that at once, but an alarm waits for its end."""
        self.grace = None
        for stop in self._handlers.keys() - {signal.SIGALRM}:
            signal.signal(stop, self._handlers[stop])

    def deliver(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self.pending:
            if handler := self._handlers.get(number := self.pending.pop()):
                handler(number, None)

    def _hold(self, number: int, _: object) -> None:
        self.pending.add(number)
        if self._timer and time.monotonic() - self._since > _ECHO_SECONDS:
            self.deliver()
        elif self.grace and not self._timer:
            self._timer = threading.Timer(self.grace, _thread.interrupt_main, [number])
            self._timer.daemon, self._since = True, time.monotonic()
            self._timer.start()
