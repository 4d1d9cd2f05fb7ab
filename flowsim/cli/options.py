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
WorkersOption = Annotated[
    int | None, typer.Option("--workers", metavar="N", help="Run points on N Dask workers, started here.")
]
SchedulerOption = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Run points on a running Dask cluster.")
]
SlurmOption = Annotated[
    Path | None,
    typer.Option("--slurm", metavar="FILE", help="Run points in the Slurm jobs that FILE describes."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]
