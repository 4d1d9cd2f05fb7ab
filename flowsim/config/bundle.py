"""An experiment as files that load again from any folder."""

import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowsim.circuit.sources import InputFile
from flowsim.config.data import replaced, to_yaml
from flowsim.config.document import At
from flowsim.version import VERSION

INPUTS = "inputs"
DESCRIPTIVE_KEYS = ("name", "description", "authors", "license")


@dataclass(frozen=True, eq=False)
class Bundle:
    """A resolved config, and the files that it names by paths under `inputs/`."""

    config: Mapping[str, Any]
    files: Mapping[str, InputFile]

    @property
    def text(self) -> str:
        """The config as YAML."""
        return to_yaml(self.config)


class Inputs:
    """Gives each file that a config names its place in the bundle."""

    def __init__(self, home: Path) -> None:
        self.files: dict[str, InputFile] = {}
        self._home = _normal(home.absolute())
        self._named: dict[At, tuple[str, Sequence[InputFile]]] = {}
        self._by_folded_name: dict[str, InputFile] = {}

    def add(self, origins: Iterable[At], files: Sequence[InputFile]) -> str:
        """The name of the first file. The others, which it includes, keep their places relative to it."""
        for base, folder in self._layouts(files):
            names = [(folder / _normal(file.path).relative_to(base)).as_posix() for file in files]
            if all(map(self._is_free, names, files)):
                break
        for name, file in zip(names, files, strict=True):
            self.files[name] = self._by_folded_name[name.lower()] = file
        self._named.update(dict.fromkeys(origins, (names[0], files)))
        return names[0]

    def _is_free(self, name: str, file: InputFile) -> bool:
        return self._by_folded_name.get(name.lower(), file).sha256 == file.sha256

    def _layouts(self, files: Sequence[InputFile]) -> Iterable[tuple[Path, Path]]:
        """Pairs of a folder on disk and its place in the bundle. No folder above the config's is named."""
        main = files[0].path.parent
        # An include may climb through folders that hold none of the files.
        folders = [main, *(step for file in files for step in file.path.parents if step.is_relative_to(main))]
        top = Path(
            os.path.commonpath([_normal(path) for path in (*folders, *(f.path.parent for f in files))])
        )
        bases = [base for base in (self._home / INPUTS, self._home, top) if top.is_relative_to(base)]
        numbered = ((top, Path(INPUTS, str(number))) for number in itertools.count(len(self.files) + 1))
        return itertools.chain([(bases[0], Path(INPUTS))], numbered)

    def resolve(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """The config with each path leading into the bundle."""
        return dict(replaced(config, {at: name for at, (name, _) in self._named.items()}))

    def digest(self, config: Mapping[str, Any]) -> str:
        """Of what decides the results: files count by their contents, and a grid by its order."""
        contents = {at: [file.sha256 for file in files] for at, (_, files) in self._named.items()}
        data = replaced(
            replaced(config, contents), {(key,): None for key in (*DESCRIPTIVE_KEYS, "budget", "expect")}
        )
        text = json.dumps([VERSION, data, list(data.get("sweep", ()))], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))
