"""An experiment's own files in its archive: the config as resolved and as written, and its inputs."""

import re
from collections.abc import Iterator
from pathlib import Path

from flowsim.archive.durable import write_file
from flowsim.archive.files import Files, chunks_of
from flowsim.archive.layout import CONFIG
from flowsim.circuit.sources import InputFile
from flowsim.codes import Code
from flowsim.config.experiment import Experiment
from flowsim.errors import ConfigError, Place

INPUTS = "inputs/"
ORIGINALS = "original/"

_FOLDERS_OF_A_PATH = re.compile(r"""(?<![^\s=:,"'`(\[])(?:/|[A-Za-z]:\\)(?:[^\s/\\"'`,]+[/\\])+""")


def write_sources(experiment: Experiment, folder: Path) -> list[str]:
    """Write the config and copies of all that it read, and return the names of the copies."""
    bundle = experiment.bundle()
    write_file(folder / CONFIG, [bundle.text.encode()])
    for name, file in bundle.files.items():
        if write_file(folder / name, _content(file)) != file.sha256:
            message = "the file changed while the experiment was being loaded"
            raise ConfigError.of(Code.FILE, message, Place(str(file.path)), "run the command again")
    originals = _original_names(experiment)
    for name, file in originals.items():
        write_file(folder / name, [_relocated(b"".join(_content(file)), {**bundle.files, **originals})])
    return [*originals, *bundle.files]


def copy_runnable(files: Files, folder: Path) -> Path:
    """Copy out of an archive just what loading its config needs, and return the config's path."""
    for name in [CONFIG, *(name for name in files.names() if name.startswith(INPUTS))]:
        write_file(folder / name, files.chunks(name))
    return folder / CONFIG


def without_folders(text: str) -> str:
    """A message or an option with each absolute path cut to its last part.

    >>> without_folders("/home/ada/a.yaml:3: pi/2 in `/data/b/c.qasm`")
    'a.yaml:3: pi/2 in `c.qasm`'
    """
    return _FOLDERS_OF_A_PATH.sub("", text)


def _content(file: InputFile) -> Iterator[bytes]:
    if file.content is not None:
        yield file.content
        return
    with file.path.open("rb") as stream:
        yield from chunks_of(stream)


def _original_names(experiment: Experiment) -> dict[str, InputFile]:
    names: dict[str, InputFile] = {}
    for number, file in enumerate(experiment.written):
        stem = re.sub(r"[\\:\ud800-\udfff]", "-", file.path.name)
        names[f"{ORIGINALS}base-{number}/{stem}" if number else f"{ORIGINALS}{stem}"] = file
    return names


def _relocated(text: bytes, files: dict[str, InputFile]) -> bytes:
    """A config as written, but that an absolute path gives way to the name of the archive's copy."""
    for name, file in sorted(files.items(), key=lambda item: -len(str(item[1].path))):
        text = text.replace(bytes(file.path), name.encode())
    return text
