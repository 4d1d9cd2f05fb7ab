"""Hold an archive's files to the hashes in its crate."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

from flowsim.archive.crate import listed_hashes, seal_holds
from flowsim.archive.durable import is_publishing
from flowsim.archive.files import Files, open_files
from flowsim.archive.layout import CRATE, PROVENANCE, RESULTS, stays_inside, unusable
from flowsim.codes import Code
from flowsim.errors import CheckError, ConfigError, Diagnostic, Place

_CAUSES = {
    "changed": "was changed",
    "missing": "is missing",
    "extra": "is extra: the run did not write it",
    "outside": "is listed, but lies outside the archive",
}
_UNSEALED = "an archive is sealed when its run ends; if the run was stopped, the same command resumes it"


@dataclass(frozen=True)
class Fault:
    name: str
    kind: Literal["changed", "missing", "extra", "outside"]


def verify(source: Path | Files, allow_extra: bool = False) -> int:
    """Return how many files were checked, or raise CheckError naming each one at fault.

    `allow_extra` asks only that the run's own files are as it left them.
    """
    path = source if isinstance(source, Path) else source.path
    faults = [Fault(path.name, "changed")] if path.is_file() and zip_seal_is_broken(path) else []
    try:
        files = open_files(source) if isinstance(source, Path) else source
    except ConfigError as error:
        if not faults:
            raise
        raise CheckError(*_mismatch(path, faults).diagnostics, *error.diagnostics) from error
    if not faults and not any(name in files for name in (CRATE, RESULTS, PROVENANCE)):
        raise unusable(path, "this is not a flowsim archive", "name a folder that `flowsim run` wrote")
    faults = [fault for fault in _find_faults(files) if fault.kind != "extra" or not allow_extra] + faults
    if faults:
        raise _mismatch(path, faults)
    return len(files.names())


def _find_faults(files: Files) -> list[Fault]:
    if CRATE not in files:
        return [Fault(CRATE, "missing")]
    try:
        text = files.read(CRATE)
        hashes = listed_hashes(text)
    except (ConfigError, ValueError):
        return [Fault(CRATE, "changed")]
    faults = [] if seal_holds(text) else [Fault(CRATE, "changed")]
    faults += filter(None, (_fault_of(files, name, sha256) for name, sha256 in hashes.items()))
    return faults + [Fault(name, "extra") for name in files.names() if name not in hashes and name != CRATE]


def _mismatch(archive: Path, faults: list[Fault]) -> CheckError:
    is_unsealed = Fault(CRATE, "missing") in faults or is_publishing(archive)
    return CheckError(
        *(
            Diagnostic(
                Code.VERIFY,
                f"`{fault.name}` {_CAUSES[fault.kind]}",
                Place(str(archive)),
                help=_UNSEALED if is_unsealed and fault is faults[-1] else "",
            )
            for fault in faults
        )
    )


def _fault_of(files: Files, name: str, sha256: str) -> Fault | None:
    if not stays_inside(name):
        return Fault(name, "outside")
    if name not in files:
        return Fault(name, "missing")
    return None if files.matches(name, sha256) else Fault(name, "changed")


_PREFIX = b"flowsim sha256:"
BLANK_COMMENT = _PREFIX + b"0" * 64
_CHUNK_BYTES = 1 << 20


def seal_zip(path: Path) -> None:
    """Fill in the hash of a zip whose comment is BLANK_COMMENT."""
    with path.open("r+b") as file:
        file.write(_PREFIX + _digest_before_comment(file))


def zip_seal_is_broken(path: Path) -> bool:
    """False too for a zip that another program made, which has no seal."""
    with path.open("rb") as file:
        digest = _digest_before_comment(file)
        comment = file.read()
    has_seal = comment.startswith(_PREFIX) or comment.endswith(digest)
    return has_seal and comment != _PREFIX + digest


def _digest_before_comment(file: BinaryIO) -> bytes:
    digest = hashlib.sha256()
    end = os.fstat(file.fileno()).st_size - len(BLANK_COMMENT)
    for start in range(0, end, _CHUNK_BYTES):
        digest.update(file.read(min(_CHUNK_BYTES, end - start)))
    return digest.hexdigest().encode()


def has_zip_seal(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - len(BLANK_COMMENT), 0))
        return file.read().startswith(_PREFIX)
