"""Files that grow by one JSON line at a time: the finished points, and an optimiser's trace."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from flowsim.archive.durable import sync_folder
from flowsim.archive.layout import RESULTS
from flowsim.records.documents import from_json
from flowsim.records.results import PointResult

Record = TypeVar("Record")

_SYNC_SECONDS = 1.0
_POINT_LINE = re.compile(rb'\{"index":(\d+),"status":"(ok|failed)"')


class Journal:
    """A line is safe from the death of the process once `append` returns.

    Against the death of the machine, it is synced at once unless the last sync was under a second ago.
    """

    def __init__(self, path: Path, kind: type[Any]) -> None:
        """Open or begin a journal of `kind` records, and cut off what a crash left half written."""
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("ab", buffering=0)
        self._synced = time.monotonic()
        with path.open("rb") as lines:
            self._size = sum(len(line) for line, _ in whole_lines(lines, kind))
        self._file.truncate(self._size)
        sync_folder(path.parent)

    def append(self, record: bytes) -> int:
        """Add one line, and return its offset."""
        offset = self._size
        for part in (record, b"\n"):
            rest = memoryview(part)
            while rest:
                rest = rest[os.write(self._file.fileno(), rest) :]
        self._size += len(record) + 1
        if time.monotonic() - self._synced >= _SYNC_SECONDS:
            self.sync()
        return offset

    def sync(self) -> None:
        os.fsync(self._file.fileno())
        self._synced = time.monotonic()

    def close(self) -> None:
        self._file.close()


def whole_lines(lines: Iterable[bytes], kind: type[Record]) -> Iterator[tuple[bytes, Record]]:
    """Each line with its record, up to the first that is torn."""
    for line in lines:
        try:
            record = from_json(kind, line)
        except ValueError:
            return
        if not line.endswith(b"\n"):
            return
        yield line, record


def is_complete(root: Path) -> bool:
    """Whether the results in an archive of this version say so. Only their first line is read."""
    if not (root / RESULTS).is_file():
        return False
    with (root / RESULTS).open("rb") as lines:
        return lines.readline().rstrip().endswith(b'"status":"complete","points":[')


class StoredPoints(Sequence[PointResult]):
    """The points in a journal or in a `results.json` of this version, read as they are needed.

    A sweep's results may be far larger than its memory budget, so at most one point is held.
    """

    def __init__(self, path: Path, held: PointResult | None = None) -> None:
        self.path = path
        self.held = held
        self.finished: set[int] = set()
        """The indices of the points that did not fail."""
        self._spans: dict[int, tuple[int, int]] = {}
        offset = 0
        with path.open("rb") as lines:
            for line in lines:
                if match := _POINT_LINE.match(line):
                    self.add(int(match[1]), match[2] == b"ok", offset, line.rindex(b"}") + 1)
                offset += len(line)

    def add(self, index: int, is_ok: bool, offset: int, size: int) -> None:
        """Note where a point's JSON lies. It replaces an earlier try at that point."""
        self._spans[index] = offset, size
        if is_ok:
            self.finished.add(index)

    def texts(self) -> Iterator[tuple[int, bytes]]:
        """Each point's index and JSON, in the sweep's order."""
        with self.path.open("rb") as file:
            for index, (offset, size) in sorted(self._spans.items()):
                file.seek(offset)
                yield index, file.read(size)

    def __len__(self) -> int:
        return len(self._spans)

    def __iter__(self) -> Iterator[PointResult]:
        return map(self._point, sorted(self._spans))

    def __getitem__(self, position: Any) -> Any:
        chosen = sorted(self._spans)[position]
        return list(map(self._point, chosen)) if isinstance(chosen, list) else self._point(chosen)

    def _point(self, index: int) -> PointResult:
        if self.held is None or self.held.index != index:
            self.held = None
            offset, size = self._spans[index]
            with self.path.open("rb") as file:
                file.seek(offset)
                self.held = from_json(PointResult, file.read(size))
        return self.held
