"""Files that grow by one JSON line at a time: the finished points, and an optimiser's trace.

Each line ends in a `crc32` of the rest, so that damage shows before the run seals it with a hash.
"""

import os
import re
import time
import zlib
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

from flowsim.archive.durable import sync_folder
from flowsim.records.documents import from_json

Record = TypeVar("Record")
_SYNC_SECONDS = 1.0
_CHECKSUM = re.compile(rb',"crc32":"([0-9a-f]{8})"\}\n')
_CHECKSUM_BYTES = len(b',"crc32":"00000000"}\n')


class Journal:
    """A line is safe from the death of the process once `append` returns.

    Against the death of the machine, it is synced at once unless the last sync was under a second ago.
    """

    def __init__(self, path: Path, keep_bytes: int) -> None:
        """Open or begin a journal, and cut off all but its first bytes."""
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("ab", buffering=0)
        self._synced, self._size = time.monotonic(), keep_bytes
        self._file.truncate(keep_bytes)
        sync_folder(path.parent)

    def append(self, *records: bytes) -> list[int]:
        """Add JSON objects, and return their offsets. Each stands there whole but for its closing brace."""
        offsets = list(accumulate((len(one) - 1 + _CHECKSUM_BYTES for one in records), initial=self._size))
        parts: list[Any] = [
            part
            for one in records
            for part in (memoryview(one)[:-1], b',"crc32":"%08x"}\n' % zlib.crc32(one))
        ]
        # A lone record may be too large to copy.
        for part in [b"".join(parts)] if records[1:] else parts:
            rest = memoryview(part)
            while rest:
                rest = rest[os.write(self._file.fileno(), rest) :]
        self._size = offsets.pop()
        if time.monotonic() - self._synced >= _SYNC_SECONDS:
            self.sync()
        return offsets

    def sync(self) -> None:
        os.fsync(self._file.fileno())
        self._synced = time.monotonic()

    def close(self) -> None:
        self._file.close()


def record_size(line: bytes, needs_checksum: bool) -> int | None:
    """The length of the JSON object that was appended as this line. None if it is torn or damaged."""
    if checksum := _CHECKSUM.fullmatch(line[-_CHECKSUM_BYTES:]):
        found = zlib.crc32(b"}", zlib.crc32(memoryview(line)[:-_CHECKSUM_BYTES]))
        return len(line) - _CHECKSUM_BYTES + 1 if found == int(checksum[1], 16) else None
    return len(line) - 1 if line.endswith(b"}\n") and not needs_checksum else None


def sound_lines(
    lines: Iterable[bytes], kind: type[Record], needs_checksum: bool
) -> Iterator[tuple[bytes, Record]]:
    """Each line with its record, up to the first that is torn or damaged."""
    for line in lines:
        if record_size(line, needs_checksum) is None:
            return
        try:
            record = from_json(kind, line)
        except ValueError:
            return
        yield line, record
