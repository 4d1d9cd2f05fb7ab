"""`flowsim init`."""

import os
import shlex
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from flowsim.cli.terminal import show, tell
from flowsim.codes import Code
from flowsim.errors import ConfigError, RunError, did_you_mean

TEMPLATES = (
    *("ghz", "qasm", "sweep", "vqe", "noise", "mps"),
    *("variational", "quench", "device", "wide", "cluster", "ci", "publish"),
)


def init(
    template: Annotated[str, typer.Argument(help=f"One of: {', '.join(TEMPLATES)}.")] = TEMPLATES[0],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Where to write it. By default, TEMPLATE.yaml."),
    ] = None,
) -> None:
    """Write a starter config, and show it. No file is ever overwritten."""
    name = template.lower()
    if name not in TEMPLATES:
        advice = did_you_mean(name, TEMPLATES) or f"choose one of: {', '.join(TEMPLATES)}"
        if name.endswith((".yaml", ".yml")):
            advice = f"to name the file, write `flowsim init -o {shlex.quote(template)}`"
        raise ConfigError.of(Code.USAGE, f"no template is named `{template}`", help=advice)
    config = output or Path(f"{name}.yaml")
    files = _files(name, config)
    _write_new(files)
    show(files[config].rstrip())
    tell(f"Wrote {' and '.join(map(str, files))}. Next: flowsim run {shlex.quote(str(config))}")


def _files(name: str, config: Path) -> dict[Path, str]:
    """The template's texts, by where they go."""
    files = {config: ""}
    for resource in resources.files("flowsim.cli.templates").iterdir():
        if resource.name.startswith(f"{name}."):
            path = config if resource.name.endswith(".yaml") else config.parent / resource.name
            files[path] = resource.read_text(encoding="utf-8")
    return files


def _write_new(files: dict[Path, str]) -> None:
    for path in filter(os.path.lexists, files):
        advice = "move it away, or give another place with `-o FILE`"
        raise ConfigError.of(Code.USAGE, f"`{path}` exists already, so nothing was written", help=advice)
    for path, text in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            advice = "give another place with `-o FILE`"
            raise RunError.of(Code.DISK, f"cannot write `{path}`: {error.strerror}", help=advice) from None
