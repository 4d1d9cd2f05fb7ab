"""Compiled kernels on disk. Whatever is wrong with the cache costs a compilation, never the run."""

import contextlib
import hashlib
import os
import uuid
from pathlib import Path

import platformdirs

from flowsim.records.text import MIB

_SUFFIX = ".kernel"
_DIGEST_BYTES = 32


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


class KernelCache:
    """Entries appear by an atomic rename and carry a checksum, so concurrent runs need no lock."""

    def __init__(self, folder: Path | None = None, limit: int = 512 * MIB) -> None:
        self.folder = folder or Path(
            os.environ.get("FLOWSIM_CACHE_DIR") or platformdirs.user_cache_path("flowsim")
        )
        self._limit = limit
        self._room = 0

    def read(self, key: str) -> bytes | None:
        path = self.folder / f"{key}{_SUFFIX}"
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        code = stored[_DIGEST_BYTES:]
        return code if stored[:_DIGEST_BYTES] == _checksum(key, code) else None

    def write(self, key: str, code: bytes) -> None:
        aside = self.folder / f"{uuid.uuid4().hex}.partial{_SUFFIX}"
        with contextlib.suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                aside.write_bytes(_checksum(key, code) + code)
                aside.replace(self.folder / f"{key}{_SUFFIX}")
            finally:
                aside.unlink(missing_ok=True)
            self._room -= len(code) + _DIGEST_BYTES
            if self._room < 0:
                self._trim()

    def _trim(self) -> None:
        """Drop the least recently used entries, leaving room so that not every write lists the folder."""
        self._room = self._limit // 16
        entries = []
        for path in self.folder.glob(f"*{_SUFFIX}"):
            # Another run may rename or remove an entry at any moment.
            with contextlib.suppress(FileNotFoundError):
                entries.append((path.stat(), path))
        total = self._room
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            total += status.st_size
            if total > self._limit:
                path.unlink(missing_ok=True)


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
