"""The points of `results.json` and of the journal, read as they are needed."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

from flowsim.archive.files import Files
from flowsim.archive.journal import record_size
from flowsim.archive.layout import JOURNAL, RESULTS
from flowsim.records.documents import from_json
from flowsim.records.results import PointResult, ResultColumns, Results, Summaries, SummariesOnly

_POINT_LINE = re.compile(rb'\{"index":(\d+),"status":"(ok|failed)"')
_MOST_HEAD_BYTES = 1 << 20
_MOST_HELD_NUMBERS = 16


def results_head(files: Files) -> Results | None:
    """`results.json` without its points. None unless it has a point on each line, as flowsim writes it."""
    if RESULTS not in files:
        return None
    with files.open(RESULTS) as lines:
        first = lines.readline(_MOST_HEAD_BYTES).rstrip()
    try:
        return from_json(Results, first + b"]}") if first.endswith(b'"points":[') else None
    except ValueError:
        return None


def stored_summaries(files: Files) -> Summaries | None:
    with files.open(RESULTS) as lines:
        last = next((line for line in lines if line.startswith(b"],")), None)
        return from_json(SummariesOnly, b"{" + last[2:]).summaries if last else None


def is_complete(files: Files) -> bool:
    head = results_head(files)
    return head is not None and head.status == "complete"


class _Span(NamedTuple):
    """Where a point's JSON lies, up to its closing brace."""

    name: str
    offset: int
    size: int


class StoredPoints(Sequence[PointResult]):
    """A sweep's results may be far larger than its memory budget, so at most one point is held.

    Each point passes through `adjust` as it is read.
    """

    def __init__(
        self, files: Files, adjust: Callable[[PointResult], PointResult] = lambda point: point
    ) -> None:
        self.held: PointResult | None = None
        self.finished: set[int] = set()
        """The indices of the points that did not fail."""
        self.damaged_lines = 0
        self._files, self._adjust = files, adjust
        self._spans: dict[int, _Span] = {}
        self._order: list[int] = []
        self.columns: dict[int, ResultColumns] = {}
        """Runs of consecutive points that are small enough to hold, by the index of the first."""

    def add_results(self) -> "StoredPoints":
        self._scan(RESULTS, lambda line: line.rfind(b"}") + 1)
        return self

    def add_journal(self, needs_checksums: bool) -> int:
        """Returns how many of its bytes are whole lines."""
        return self._scan(JOURNAL, lambda line: record_size(line, needs_checksums))

    def _scan(self, name: str, size_of: Callable[[bytes], int | None]) -> int:
        offset = 0
        with self._files.open(name) as lines:
            for line in lines:
                match, size = _POINT_LINE.match(line), size_of(line)
                if match and size:
                    self.add(int(match[1]), match[2] == b"ok", name, offset, size)
                if line.endswith(b"\n"):
                    offset += len(line)
                    is_frame = name == RESULTS and (
                        offset == len(line) or line.startswith((b"]}", b'],"summaries"'))
                    )
                    self.damaged_lines += not (is_frame or (match and size))
        return offset

    def add(self, index: int, is_ok: bool, name: str, offset: int, size: int) -> None:
        """Note where a point's JSON lies. It replaces an earlier try at that point."""
        if index in self._spans or self._order or self.held:
            self.discard(index)
        self._spans[index] = _Span(name, offset, size - 1)
        if is_ok:
            self.finished.add(index)

    def discard(self, index: int) -> None:
        self._spans.pop(index, None)
        self.finished.discard(index)
        self._order = []
        if self.held and self.held.index == index:
            self.held = None

    def texts(self, indices: Iterable[int] | None = None) -> Iterator[tuple[int, bytes]]:
        """Each point's index and JSON, in the sweep's order."""
        with ExitStack() as stack:
            streams: dict[str, IO[bytes]] = {}
            for index in self._indices() if indices is None else indices:
                name, offset, size = self._spans[index]
                if name not in streams:
                    streams[name] = stack.enter_context(self._files.open(name))
                streams[name].seek(offset)
                yield index, streams[name].read(size) + b"}"

    def hold(self, columns: ResultColumns) -> None:
        """Spare these points, which have been added, from being read back."""
        first, size = columns.indices[0], sum(own.size for own in columns.values.values())
        if columns.indices[-1] - first == len(columns) - 1 and size <= _MOST_HELD_NUMBERS * len(columns):
            self.columns[first] = columns

    def runs(self) -> Iterator[PointResult | ResultColumns]:
        indices, done = self._indices(), 0
        for first, columns in sorted(self.columns.items()):
            yield from self._points(indices[done : (start := bisect_left(indices, first))])
            yield columns
            done = start + len(columns)
        yield from self._points(indices[done:])

    def _indices(self) -> list[int]:
        self._order = self._order or sorted(self._spans)
        return self._order

    def __len__(self) -> int:
        return len(self._spans)

    def __iter__(self) -> Iterator[PointResult]:
        return self._points(self._indices())

    def __getitem__(self, position: Any) -> Any:
        chosen = self._indices()[position]
        return list(self._points(chosen)) if isinstance(chosen, list) else self.at(chosen)

    def at(self, index: int) -> PointResult:
        """The point of this index in the sweep."""
        return next(self._points([index]))

    def _points(self, indices: list[int]) -> Iterator[PointResult]:
        if self.held and indices == [self.held.index]:
            yield self.held
            return
        self.held = None if indices else self.held
        for index, text in self.texts(indices):
            try:
                point = self._adjust(from_json(PointResult, text))
            except ValueError as error:
                raise self._files.damaged(self._spans[index].name, error) from error
            self.held = point if len(self) == 1 else None
            yield point
