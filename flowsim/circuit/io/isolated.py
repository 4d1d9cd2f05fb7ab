"""Runs other programs' readers in a process of their own, with limits on its memory and time.

A short file of QPY, Cirq's JSON or HDF5 can ask for any amount of either, or crash its reader.
"""

import io
import json
import os
import resource
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from flowsim.circuit.formula import brief
from flowsim.circuit.io.saved import dump_circuit
from flowsim.circuit.io.sources import MAX_TEXT_BYTES, decoded
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place
from flowsim.records.text import MIB

_NAMES = {"qpy": "QPY", "cirq": "Cirq's JSON", "hdf5": "HDF5"}
_LIBRARY_BYTES = {"qpy": 120 * MIB, "cirq": 260 * MIB, "hdf5": 60 * MIB}
_SPARE_BYTES, _BYTES_A_BYTE = 256 * MIB, 60
_SPARE_SECONDS, _BYTES_A_SECOND = 30, 100_000


def usual_bytes(format: str, content: bytes) -> int:
    """What the process takes for an ordinary file."""
    return _LIBRARY_BYTES[format] + _BYTES_A_BYTE * len(content) * (format != "hdf5")


def read_isolated(format: str, content: bytes, file: str, part: str = "") -> str:
    """A circuit as `dump_circuit` writes it, or the text of an HDF5 file's dataset."""
    paths = [str(Path(__file__).parents[3]), *filter(os.path.isabs, sys.path)]
    quiet = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1")
    ended = subprocess.run(
        [sys.executable, "-P", "-m", __name__, format, json.dumps(part)],
        input=content,
        capture_output=True,
        env=os.environ | quiet | {"PYTHONPATH": os.pathsep.join(paths)},
    )
    if not ended.returncode:
        return ended.stdout.decode()
    if ended.returncode == ConfigError.exit_code and ended.stdout:
        code, message, help = json.loads(ended.stdout)
        raise ConfigError.of(Code[code], message, Place(file), help)
    message = f"reading the file as {_NAMES[format]} crashed, or took too much memory or time for its size"
    raise ConfigError.of(Code.FILE, message, Place(file), "it may be damaged: write it again")


def _qpy() -> Callable[[bytes, str], str]:
    from qiskit import qpy

    from flowsim.circuit.io.from_qiskit import from_qiskit

    def read(content: bytes, part: str) -> str:
        if len(circuits := qpy.load(io.BytesIO(content))) != 1:
            message = f"the file holds {len(circuits)} circuits"
            raise ConfigError.of(
                Code.FILE, message, help="save each in a file of its own, and sweep `circuit.file`"
            )
        return dump_circuit(from_qiskit(circuits[0]))

    return read


def _cirq() -> Callable[[bytes, str], str]:
    import cirq

    from flowsim.circuit.io.from_cirq import from_cirq

    return lambda content, part: dump_circuit(from_cirq(cirq.read_json(json_text=decoded(content, ""))))


def _hdf5() -> Callable[[bytes, str], str]:
    import h5py

    def read(content: bytes, part: str) -> str:
        found: dict[str, Any] = {}
        with h5py.File(io.BytesIO(content)) as file:
            # This passes over links, and with them all that lies in other files.
            file.visititems(lambda name, item: found.update({name: item} if _is_text(item) else {}))
            if not found:
                help = "HamLib's hold OpenFermion's text; a molecule must be mapped to qubits first"
                raise ConfigError.of(Code.OBSERVABLE, "no dataset of the file is a text", help=help)
            if (name := part.strip("/") or (next(iter(found)) if len(found) == 1 else "")) not in found:
                message = (
                    f"the file has no text `{brief(part)}`"
                    if part
                    else f"the file holds {len(found):,} datasets"
                )
                help = f"choose one with `dataset`: {brief(', '.join(found), 300)}"
                raise ConfigError.of(Code.OBSERVABLE, message, help=help)
            text = bytes(found[name][()])
        if len(text) > MAX_TEXT_BYTES:
            raise ConfigError.of(Code.LIMIT, f"the dataset passes the limit of {MAX_TEXT_BYTES:,} bytes")
        return decoded(text, "")

    def _is_text(item: Any) -> bool:
        is_scalar = isinstance(item, h5py.Dataset) and item.shape == ()
        return (
            is_scalar and bool(h5py.check_string_dtype(item.dtype)) and not (item.external or item.is_virtual)
        )

    return read


def _converted(format: str, part: str) -> str:
    content = sys.stdin.buffer.read()
    try:
        read = {"qpy": _qpy, "cirq": _cirq, "hdf5": _hdf5}[format]()
    except ImportError as error:
        message = f"reading {_NAMES[format]} needs `{error.name}`, which is not installed"
        raise ConfigError.of(
            Code.LIBRARY, message, help=f'in the checkout, run `pip install ".[{format}]"`'
        ) from None
    for kind, most in (
        (
            resource.RLIMIT_AS,
            psutil.Process().memory_info().vms + _SPARE_BYTES + 2 * _BYTES_A_BYTE * len(content),
        ),
        (resource.RLIMIT_CPU, _SPARE_SECONDS + len(content) // _BYTES_A_SECOND),
        (resource.RLIMIT_CORE, 0),
    ):
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))
    try:
        return read(content, part)
    except (ConfigError, MemoryError):
        raise
    except Exception as error:  # Each of these readers lets any kind through.
        message = f"the file cannot be read as {_NAMES[format]}: {brief(error, 200)}"
        help = "write it again; if a newer release of its program wrote it, install that here"
        raise ConfigError.of(Code.FILE, message, help=help) from None


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(_converted(sys.argv[1], json.loads(sys.argv[2])).encode(errors="replace"))
    except ConfigError as error:
        finding = error.diagnostics[0]
        print(json.dumps([finding.code.name, finding.message, finding.help]))
        sys.exit(error.exit_code)
