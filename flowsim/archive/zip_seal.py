"""A packed archive's comment holds the SHA-256 of all bytes before it, so its headers are covered too."""

import hashlib
import os
from pathlib import Path
from typing import BinaryIO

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
