"""What ends a run early: a signal, or the time budget."""

import _thread
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import TYPE_CHECKING

from flowsim.codes import Code
from flowsim.errors import BudgetError, FlowsimError

if TYPE_CHECKING:
    from flowsim.config.points import Points

_ECHO_SECONDS = 0.5
_RESEND_SECONDS = 0.01
_PLANNING_SECONDS = 3.0
"""Planning has this long in any case, so that the libraries that it loads are not left half loaded."""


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
    received: list[tuple[int, float]] = []

    def interrupt(number: int) -> None:
        # `timeout` and batch systems signal the process and then its group: that is one request.
        if not received or time.monotonic() - received[-1][1] > _ECHO_SECONDS:
            received.append((number, time.monotonic()))
            raise Interrupted(number)

    try:
        with _handling([signal.SIGINT, signal.SIGTERM], interrupt):
            yield
    except Exception as fault:
        # A library that is interrupted while it loads raises an error of its own.
        if received and not isinstance(fault, FlowsimError):
            raise Interrupted(received[-1][0]) from None
        raise


class Deadline:
    """A time budget, of which some may be spent already. None is no limit."""

    def __init__(self, seconds: float | None, spent: float = 0.0) -> None:
        self.seconds = seconds
        self._start = time.monotonic() - spent
        self._is_deferred = False

    @classmethod
    def of(cls, points: "Points", spent: float = 0.0) -> "Deadline":
        budgets = (point.budget.seconds for point in points.distinct)
        return cls(min((one for one in budgets if one is not None), default=None), spent)

    @property
    def ends_at(self) -> float:
        """By the monotonic clock."""
        return math.inf if self.seconds is None else self._start + self.seconds

    @property
    def has_passed(self) -> bool:
        return time.monotonic() >= self.ends_at

    def check(self) -> None:
        if self.has_passed:
            raise OutOfTime

    def missed(self, when: str, help: str) -> BudgetError:
        return BudgetError.of(Code.TIME, f"the time budget of {self.seconds:g} s ran out{when}", help=help)

    def planning(self) -> AbstractContextManager[None]:
        """Raises OutOfTime if the block outlasts the budget."""
        left = None if self.seconds is None else max(self.ends_at - time.monotonic(), _PLANNING_SECONDS)
        return Deadline(left).enforced()

    @contextmanager
    def reporting_late_plans(self) -> Iterator[None]:
        """Outside any handler that would take a BudgetError for a plan that does not fit."""
        try:
            yield
        except OutOfTime:
            help = "raise `budget.time`, which also covers planning and any wait for workers"
            raise self.missed(" before any point could begin", help) from None

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Also stop work that never calls `check`, by an alarm, where the platform and the thread allow."""
        if self.seconds is None or not hasattr(signal, "setitimer") or not _in_main_thread():
            yield
            return
        left = min(max(self.ends_at - time.monotonic(), 0.0) + 1e-3, 1e8)
        with _handling([signal.SIGALRM], self._ring):
            earlier = signal.setitimer(signal.ITIMER_REAL, left)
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

    def _ring(self, _: int) -> None:
        if not self._is_deferred:
            self.check()


@contextmanager
def _handling(numbers: list[int], handler: Callable[[int], None]) -> Iterator[None]:
    """Python drops an exception that is raised inside a finaliser, so such a Stop is sent again."""
    if not _in_main_thread():
        yield
        return
    raised: list[Stop] = []
    dropped: list[Stop] = []
    earlier_hook = sys.unraisablehook

    def handle(number: int, _: FrameType | None) -> None:
        if dropped:
            raise dropped.pop()
        try:
            handler(number)
        except Stop as stop:
            raised[:] = [stop]
            raise

    def send_again(event: "sys.UnraisableHookArgs") -> None:
        if event.exc_value not in raised:
            earlier_hook(event)
            return
        dropped[:] = raised
        threading.Timer(_RESEND_SECONDS, _thread.interrupt_main, numbers[-1:]).start()

    earlier = [signal.signal(number, handle) for number in numbers]
    sys.unraisablehook = send_again
    try:
        yield
    finally:
        sys.unraisablehook = earlier_hook
        for number, action in zip(numbers, earlier, strict=True):
            signal.signal(number, action or signal.SIG_DFL)
        # A traceback would keep the stopped point's states alive.
        raised.clear()


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
