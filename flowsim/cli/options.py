"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ConfigArgument = Annotated[Path, typer.Argument(metavar="CONFIG", help="The experiment's YAML file.")]
ArchiveArgument = Annotated[Path, typer.Argument(metavar="ARCHIVE", help="A run's folder, or its zip.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a parameter or a dotted config key. Repeatable."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]
