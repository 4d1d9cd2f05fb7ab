"""Holds the loading of a config to its own `budget.host_memory`, before any plan exists.

A gate takes from 30 bytes to 13 KiB to load, by how it is written and which library parses it. So the memory
is watched, not estimated.
"""

import ctypes
import threading
from types import TracebackType
from typing import Self

import psutil

from flowsim.codes import Code
from flowsim.config.point import Share
from flowsim.errors import BudgetError, Place
from flowsim.records.text import MIB, format_bytes

_POLL_SECONDS = 0.002
_PYTHON_BYTES = 64 * MIB
"""No more than this of what the process held beforehand counts: it may be a linter or a notebook."""
_FREE_BYTES = 64 * MIB
"""Up to this much is left for the plan to judge, which can say what would fit."""
_MARGIN_BYTES = 24 * MIB
"""What one call into a library may add before it can be stopped."""


class _Overrun(BaseException):
    """Not an Exception, so that no parser takes it for a fault in its input."""


class LoadingGuard:
    """Within the block, raises BudgetError once the process nears the limit."""

    def __init__(self) -> None:
        self._limit = 0
        self._place: Place | None = None
        self._process, self._loader = psutil.Process(), threading.get_ident()
        self._start = self._process.memory_info().rss
        self._done = threading.Event()
        self._watcher: threading.Thread | None = None

    def hold_to(self, limit: int | Share | None, place: Place) -> None:
        if isinstance(limit, Share):
            limit = int(limit.fraction * psutil.virtual_memory().total)
        self._limit, self._place = limit or 0, place
        if limit and self._watcher is None:
            self._watcher = threading.Thread(target=self._watch, daemon=True)
            self._watcher.start()

    def expect(self, size: int) -> None:
        """Call this before a step that takes so much at once."""
        if not self._done.is_set() and self._is_over(size):
            raise _Overrun

    def _is_over(self, more: int = 0) -> bool:
        room = self._limit - min(self._start, _PYTHON_BYTES) - _MARGIN_BYTES
        return bool(self._limit) and self._process.memory_info().rss + more - self._start > max(
            room, _FREE_BYTES
        )

    def _watch(self) -> None:
        while not self._done.wait(_POLL_SECONDS):
            if self._is_over():
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(self._loader), ctypes.py_object(_Overrun)
                )
                # Python drops an exception that lands in a finaliser, so it is sent again.
                self._done.wait(0.1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: BaseException | TracebackType | None) -> None:
        while True:
            try:
                self._done.set()
                if self._watcher:
                    self._watcher.join()
                break
            except _Overrun:
                kind = _Overrun
        if kind is _Overrun:
            limit = f"{format_bytes(self._limit)} of `budget.host_memory`"
            message = f"loading the config and its files would take more than the {limit}"
            help = "raise `budget.host_memory`, or use fewer gates, terms or sweep points"
            raise BudgetError.of(Code.MEMORY, message, self._place, help) from None
