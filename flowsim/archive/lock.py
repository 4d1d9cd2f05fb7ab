"""One run at a time in a folder, and never in a folder that holds anything else."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from flowsim.archive.durable import finish_publishing
from flowsim.archive.files import FolderFiles, files_under
from flowsim.archive.layout import PROVENANCE, WORK, unusable
from flowsim.archive.provenance import Provenance
from flowsim.archive.reader import read_document
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place

_ANOTHER_FOLDER = "name a new or empty folder with `--out`, or leave `--out` away"


def holds_archive(folder: Path, digest: str) -> bool:
    """True for this experiment's archive, False for no folder or an empty one. Refuses all else."""
    if not os.path.lexists(folder):
        return False
    if not folder.is_dir():
        raise unusable(folder, "this is a file, not a folder", _ANOTHER_FOLDER)
    files = FolderFiles(folder)
    if PROVENANCE not in files:
        if any(entry.name != WORK for entry in folder.iterdir()):
            raise unusable(folder, "the folder holds other files, and is never overwritten", _ANOTHER_FOLDER)
    elif read_document(files, Provenance, PROVENANCE).experiment != digest:
        raise unusable(
            folder,
            "the folder holds another experiment: its config, an input file or flowsim's version differs",
            _ANOTHER_FOLDER,
        )
    for name in files_under(folder):
        if (folder / name).is_symlink():
            raise files.leads_outside(name)
    return PROVENANCE in files


@contextmanager
def locked(folder: Path, digest: str) -> Iterator[None]:
    """Hold the folder, with any interrupted write ended. Folders made for it go again if they stay empty."""
    holds_archive(folder, digest)
    made = [parent for parent in (folder, *folder.parents) if not parent.exists()]
    (folder / WORK).mkdir(parents=True, exist_ok=True)
    lock_file = folder / WORK / "lock"
    lock = FileLock(lock_file, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        advice = "wait for it to end, or name another folder with `--out`"
        raise ConfigError.of(
            Code.LOCKED, "another run is using this folder", Place(str(folder)), advice
        ) from None
    try:
        finish_publishing(folder)
        yield
    finally:
        with suppress(OSError):
            lock_file.unlink()
        lock.release()
        with suppress(OSError):
            for empty in (folder / WORK, *made):
                empty.rmdir()
