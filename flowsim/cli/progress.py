"""A run's progress on stderr: a bar on a terminal, and plain lines in a log."""

import sys
import time
from collections import Counter
from typing import TYPE_CHECKING

from flowsim.cli.terminal import tell
from flowsim.codes import Code
from flowsim.errors import Diagnostic
from flowsim.records.text import format_duration
from flowsim.workflow.source import Observer

if TYPE_CHECKING:
    from rich.progress import Progress

_FIRST_LINE_SECONDS = 3.0
_LONGEST_SILENCE_SECONDS = 60.0
_BAR_SECONDS = 0.1
_TELLING_SHARE, _TELLING_SECONDS = 0.05, 20.0
_MOST_WARNINGS_OF_A_KIND = 3


class TerminalObserver(Observer):
    def __init__(self) -> None:
        self._warned: Counter[Code] = Counter()
        self._bar: Progress | None = None

    def say(self, message: str) -> None:
        tell(message)

    def warn(self, finding: Diagnostic) -> None:
        self._warned[finding.code] += 1
        if self._warned[finding.code] <= _MOST_WARNINGS_OF_A_KIND:
            tell(str(finding))
        elif self._warned[finding.code] == _MOST_WARNINGS_OF_A_KIND + 1:
            tell(f"... further warnings of kind {finding.code.identifier} are not shown")

    def start(self, finished: int, total: int) -> None:
        self._finished, self._total = finished, total
        self._began = time.monotonic()
        self._due = _FIRST_LINE_SECONDS

    def advance(self, done: float) -> None:
        elapsed = time.monotonic() - self._began
        if elapsed < self._due or not self._finished < done < self._total:
            return
        line = progress_line(done, self._finished, self._total, elapsed)
        if sys.stderr.isatty():
            self._bar = self._bar or _open_bar(self._total)
            self._bar.update(self._bar.task_ids[0], completed=done, description=line)
            self._due = elapsed + _BAR_SECONDS
        else:
            tell(line)
            self._due = elapsed + min(max(_FIRST_LINE_SECONDS, elapsed / 4), _LONGEST_SILENCE_SECONDS)

    def stop(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None


def progress_line(done: float, earlier: int, total: int, elapsed: float) -> str:
    """
    >>> progress_line(30, 10, 100, 4.0)
    '30/100 points (30%), about 14 s left'
    >>> progress_line(1, 0, 100, 2.0)
    '1/100 points (1%)'
    """
    left = format_duration(max(1, round(elapsed * (total - done) / (done - earlier))))
    share = f"{int(100 * done / total)}%"
    amount = f"{int(done)}/{total} points ({share})" if total > 1 else f"{share} done"
    # The first point pays for loading libraries and compiling, and so tells little of the rest.
    if done - earlier < _TELLING_SHARE * (total - earlier) and elapsed < _TELLING_SECONDS:
        return amount
    return f"{amount}, about {left} left"


def _open_bar(total: int) -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    bar = Progress(
        BarColumn(),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
    )
    bar.add_task("", total=total)
    bar.start()
    return bar
