"""An experiment's own files in its archive: the config as resolved and as written, and its inputs."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import yaml

from flowsim.archive.durable import write_file
from flowsim.archive.files import Files, chunks_of
from flowsim.archive.layout import CONFIG, stays_inside
from flowsim.archive.provenance import Provenance
from flowsim.circuit.io.sources import InputFile
from flowsim.codes import Code
from flowsim.config.bundle import last_part
from flowsim.config.experiment import LoadedConfig
from flowsim.errors import ConfigError, Place

INPUTS = "inputs/"
ORIGINALS = "original/"

_FOLDERS_OF_A_PATH = re.compile(
    r"""(?<![^\s=:,"'`(\[])(?:/|[A-Za-z]:\\)(?:[^/\\"'`,\n]*[^\s/\\"'`,][/\\])+"""
)
_MAY_HOLD_A_PATH = re.compile(r"""(?<![^\s:,"'\[{])(?:~\w*|[A-Za-z]:)?[/\\]\S""")


def write_sources(experiment: LoadedConfig, folder: Path) -> list[str]:
    """Write the config and copies of all that it read, and return the names of the copies."""
    bundle = experiment.bundle()
    write_file(folder / CONFIG, [bundle.text.encode()])
    for name, file in bundle.files.items():
        if write_file(folder / name, _content(file)) != file.sha256:
            message = "the file changed while the experiment was being loaded"
            raise ConfigError.of(Code.FILE, message, Place(str(file.path)), "run the command again")
    originals = _original_names(experiment)
    for name, file in originals.items():
        text = b"".join(_content(file)).decode()
        write_file(folder / name, [_relocated(text, {**bundle.files, **originals}).encode()])
    return [*originals, *bundle.files]


def staged_sources(config: LoadedConfig, stage: Path, provenance: Provenance) -> tuple[Provenance, list[str]]:
    """The provenance that lists the new copies, and the earlier ones that no longer belong."""
    sources = write_sources(config, stage)
    stale = [name for name in set(provenance.sources) - set(sources) if stays_inside(name)]
    return replace(
        provenance, sources=sources, overrides=list(map(recorded_override, config.overrides))
    ), stale


def copy_runnable(files: Files, folder: Path) -> Path:
    """Copy out of an archive just what loading its config needs, and return the config's path."""
    for name in [CONFIG, *(name for name in files.names() if name.startswith(INPUTS))]:
        write_file(folder / name, files.chunks(name))
    return folder / CONFIG


def without_folders(text: str) -> str:
    """A message with each absolute path cut to its last part.

    >>> without_folders("`/home/a b/c.yaml`: pi/2 in `/data/d.qasm`")
    '`c.yaml`: pi/2 in `d.qasm`'
    """
    return _FOLDERS_OF_A_PATH.sub("", text)


def recorded_override(override: str) -> str:
    """`KEY=VALUE` with each absolute path cut to its last part.

    >>> recorded_override("circuit={qasm: /home/a b/c.qasm}"), recorded_override("circuit.qasm=/a, b/c.qasm")
    ('circuit={qasm: c.qasm}', 'circuit.qasm=c.qasm')
    """
    key, _, value = override.partition("=")
    return f"{key}={_relocated(value, {})}"


def _content(file: InputFile) -> Iterator[bytes]:
    if file.content is not None:
        yield file.content
        return
    with file.path.open("rb") as stream:
        yield from chunks_of(stream)


def _original_names(experiment: LoadedConfig) -> dict[str, InputFile]:
    names: dict[str, InputFile] = {}
    for number, file in enumerate(experiment.written):
        stem = re.sub(r"[\\:\ud800-\udfff]", "-", file.path.name)
        names[f"{ORIGINALS}base-{number}/{stem}" if number else f"{ORIGINALS}{stem}"] = file
    return names


def _relocated(text: str, files: dict[str, InputFile]) -> str:
    """YAML as written, but that an absolute path gives way to its copy's name, or else to its last part."""
    if not _MAY_HOLD_A_PATH.search(text):
        return text
    mark = "\ufeff" * text.startswith("\ufeff")
    text = text.removeprefix(mark)
    copies = {os.path.normpath(file.path): name for name, file in files.items()}
    parts, position = [mark], 0
    try:
        for token in yaml.scan(text):
            if isinstance(token, yaml.ScalarToken) and token.start_mark and token.end_mark:
                start, end = token.start_mark.index, token.end_mark.index
                written, name = text[start:end], last_part(token.value)
                if name != token.value:
                    name = copies.get(os.path.normpath(token.value), name)
                    written = name if re.fullmatch(r"[\w./ -]+", name) else json.dumps(name)
                # Between the values stand the comments.
                parts += [without_folders(text[position:start]), written]
                position = end
    except yaml.YAMLError:
        pass
    return "".join([*parts, without_folders(text[position:])])
