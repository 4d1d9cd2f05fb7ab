"""A checkpoint on disk: a zip of an index, a log and raw arrays, each under its CRC. Nothing is pickled."""

import base64
import json
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import IO, Any

import numpy as np

from flowsim.devices.device import Array
from flowsim.outputs.tables import Outcomes
from flowsim.records.results import Truncation
from flowsim.records.text import MIB

_PIECE_BYTES, _SPARE_DISK_BYTES = 2 * MIB, 256 * MIB
_RECORDS: dict[str, Callable[..., Any]] = {"Outcomes": Outcomes, "Truncation": Truncation}


def encoded(value: Any) -> Any:
    """As JSON data that gives back the same types and bits."""
    if isinstance(value, np.ndarray | np.generic):
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return {kind: [value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode()]}
    if isinstance(value, Outcomes):
        return {"Outcomes": encoded([value.packed, value.weights, value.width])}
    if isinstance(value, Truncation):
        return {"Truncation": encoded(list(astuple(value)))}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, tuple | dict):
        return {type(value).__name__: encoded(list(value.items() if isinstance(value, dict) else value))}
    return list(map(encoded, value)) if isinstance(value, list) else value


def decoded(data: Any) -> Any:
    if not isinstance(data, dict):
        return list(map(decoded, data)) if isinstance(data, list) else data
    ((kind, parts),) = data.items()
    if kind in ("array", "scalar"):
        array = np.frombuffer(base64.b64decode(parts[2]), parts[0]).reshape(parts[1]).copy()
        return array if kind == "array" else array[()]
    if kind in ("tuple", "dict"):
        return (tuple if kind == "tuple" else dict)(decoded(parts))
    return (complex if kind == "complex" else _RECORDS[kind])(*decoded(parts))


def _pieces(array: Array) -> Iterator[Array]:
    flat, step = array.reshape(-1), _PIECE_BYTES // array.itemsize
    return (flat[start : start + step] for start in range(0, flat.size, step))


def write_checkpoint(path: Path, index: Any, log: IO[bytes], arrays: Sequence[Array]) -> None:
    """If the disk has room. Otherwise the last one stays."""
    aside, end = path.with_suffix(".partial"), log.tell()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(path.parent).free < end + sum(one.nbytes for one in arrays) + _SPARE_DISK_BYTES:
            return
        try:
            with aside.open("wb") as file:
                with zipfile.ZipFile(file, "w") as archive:
                    archive.writestr("index", json.dumps(encoded(index)))
                    with archive.open("log", "w", force_zip64=True) as member:
                        log.seek(0)
                        shutil.copyfileobj(log, member)
                    with archive.open("arrays", "w", force_zip64=True) as member:
                        for piece in (piece for array in arrays for piece in _pieces(array)):
                            on_host: Any = piece if isinstance(piece, np.ndarray) else piece.get()
                            member.write(on_host.view(np.uint8))
                file.flush()
                os.fsync(file.fileno())
            aside.replace(path)
        finally:
            log.seek(end)
            aside.unlink(missing_ok=True)


class Checkpoint:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self.index = archive, decoded(json.loads(archive.read("index")))
        self.log, self._arrays = archive.open("log"), archive.open("arrays")

    @classmethod
    def at(cls, path: Path) -> "Checkpoint | None":
        """None if there is none, or if it is damaged."""
        with suppress(Exception), zipfile.ZipFile(path) as archive:
            if archive.testzip() is None:
                return cls(zipfile.ZipFile(path))
        return None

    def fill(self, array: Array) -> None:
        """A contiguous array, with the next one's numbers."""
        for piece in _pieces(array):
            numbers = np.frombuffer(self._arrays.read(piece.nbytes), piece.dtype)
            if isinstance(piece, np.ndarray):
                piece[:] = numbers
            else:
                piece.set(numbers)

    def close(self) -> None:
        self.log.close()
        self._arrays.close()
        self._archive.close()
