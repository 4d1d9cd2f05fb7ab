"""`flowsim lint`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from flowsim.cli.terminal import show
from flowsim.errors import ConfigError


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    GITHUB = "github"
    SARIF = "sarif"


def lint(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Configs, or folders that hold them.")
    ],
    format: Annotated[
        Format, typer.Option(case_sensitive=False, help="How to print the findings.")
    ] = Format.TEXT,
    machine: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="Judge whether runs fit this machine, as `plan` names it."),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
) -> int:
    """Report all that is wrong with configs and the files they name, without running."""
    from flowsim import linter
    from flowsim.linter.formats import FORMATS
    from flowsim.planner.machine_file import described_machine

    report = linter.lint(paths, None if machine is None else described_machine(machine))
    show(FORMATS[format](report))
    return ConfigError.exit_code if report.errors or (strict and report.warnings) else 0
