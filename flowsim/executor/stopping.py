"""What ends a run early: a signal, or the time budget."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_ALARM_REPEAT_SECONDS = 0.5


class Stop(BaseException):
    """Not an Exception, so that no handler takes it for the failure of a point."""


class Interrupted(Stop):
    """Ctrl-C or SIGTERM."""

    def __init__(self, number: int = signal.SIGINT) -> None:
        super().__init__("terminated" if number == signal.SIGTERM else "interrupted")
        self.exit_code = 128 + number


class OutOfTime(Stop):
    """`budget.time` has passed."""


@contextmanager
def signals_interrupt() -> Iterator[None]:
    """Within the block, Ctrl-C and SIGTERM raise Interrupted."""

    def interrupt(number: int, _: FrameType | None) -> None:
        raise Interrupted(number)

    with _handling(signal.SIGINT, interrupt), _handling(signal.SIGTERM, interrupt):
        yield


class Deadline:
    """A time budget, counted from now. None is no limit."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds
        self._start = time.monotonic()
        self._is_deferred = False

    def check(self) -> None:
        if self.seconds is not None and time.monotonic() - self._start >= self.seconds:
            raise OutOfTime

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Also stop work that never calls `check`, by an alarm, where the platform and the thread allow."""
        if self.seconds is None or not hasattr(signal, "setitimer") or not _in_main_thread():
            yield
            return
        left = min(max(self._start + self.seconds - time.monotonic(), 1e-3), 1e8)
        with _handling(signal.SIGALRM, self._ring):
            # The alarm repeats, since Python drops an exception that is raised inside a finaliser.
            earlier = signal.setitimer(signal.ITIMER_REAL, left, _ALARM_REPEAT_SECONDS)
            try:
                yield
            finally:
                signal.setitimer(signal.ITIMER_REAL, *earlier)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Let the block end even if the alarm rings."""
        self._is_deferred = True
        try:
            yield
        finally:
            self._is_deferred = False

    def _ring(self, *_: object) -> None:
        if not self._is_deferred:
            self.check()


@contextmanager
def _handling(number: int, handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    if not _in_main_thread():
        yield
        return
    earlier = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, earlier or signal.SIG_DFL)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
