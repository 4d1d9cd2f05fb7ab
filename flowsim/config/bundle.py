"""An experiment as files that load again from any folder."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowsim.circuit.sources import InputFile


@dataclass(frozen=True, eq=False)
class Bundle:
    """A resolved config, and the files that it names by paths under `inputs/`."""

    config: Mapping[str, Any]
    files: Mapping[str, InputFile]

    @property
    def text(self) -> str:
        """The config as YAML."""
        raise NotImplementedError

    def write(self, folder: Path, name: str = "resolved.yaml") -> Path:
        """Write the config and its inputs into the folder, and give the config's path."""
        folder.mkdir(parents=True, exist_ok=True)
        for relative, file in self.files.items():
            target = folder / relative
            target.parent.mkdir(parents=True, exist_ok=True)
            if file.content is None:
                shutil.copyfile(file.path, target)
            else:
                target.write_bytes(file.content)
        (folder / name).write_text(self.text, encoding="utf-8")
        return folder / name
