"""The table of commands, and the one place where an error becomes a message and an exit code."""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

import typer

from flowsim.cli import terminal
from flowsim.cli.ranks import run_once
from flowsim.codes import Code
from flowsim.errors import ConfigError, Diagnostic, FlowsimError
from flowsim.runtime.stopping import Interrupted, signals_interrupt
from flowsim.version import VERSION
from flowsim.workflow.faults import DEBUG_VARIABLE, as_flowsim_error

COMMANDS = {
    "run": "run",
    "merge": "run",
    "plan": "plan",
    "lint": "lint",
    "show": "archives",
    "report": "archives",
    "diff": "archives",
    "pack": "archives",
    "verify": "archives",
    "reproduce": "archives",
    "init": "init",
    "schema": "schema",
    "doctor": "doctor",
}
"""Each command is the function of its name in this module of `flowsim.cli`, and returns its exit code."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if argv is None:
        # The process is ours. Searching the modules' objects for cycles takes a fifth of a short run.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    try:
        with signals_interrupt():
            return run_once(_dispatch, arguments)
    except Interrupted as stop:
        terminal.tell(str(stop))
        return _conclude(arguments, "interrupted", stop.exit_code, ())
    except BrokenPipeError:
        # Python flushes stdout once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FlowsimError.exit_code
    except Exception as fault:
        if os.environ.get(DEBUG_VARIABLE) and not isinstance(fault, FlowsimError):
            raise
        error = as_flowsim_error(fault)
        terminal.tell_findings(error.diagnostics)
        return _conclude(arguments, "error", error.exit_code, error.diagnostics)


def command_group(names: Sequence[str]) -> Any:
    """Only the named commands' modules are imported."""
    app = typer.Typer(
        add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(_options)
    for name in names:
        app.command(name)(getattr(importlib.import_module(f"flowsim.cli.{COMMANDS[name]}"), name))
    return typer.main.get_command(app)


def _dispatch(arguments: list[str]) -> int:
    names = arguments[:1] if arguments and arguments[0] in COMMANDS else list(COMMANDS)
    command = command_group(names)
    try:
        code: int | None = command.main(arguments or ["--help"], "flowsim", standalone_mode=False)
    except typer.TyperException as error:
        advice = f"`flowsim {f'{names[0]} ' if len(names) == 1 else ''}--help` shows the usage"
        raise ConfigError.of(Code.USAGE, error.format_message(), help=advice) from None
    return (code or 0) if arguments else ConfigError.exit_code


def _show_version(is_asked: bool) -> None:
    if is_asked:
        terminal.show(f"flowsim {VERSION}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Quantum-circuit experiments from a YAML file, planned against a memory budget."""


def _conclude(arguments: list[str], status: str, exit_code: int, findings: Sequence[Diagnostic]) -> int:
    """With `--json`, stdout holds one document even when there are no results."""
    if "--json" in arguments:
        from flowsim.records.documents import FORMAT

        errors = [_finding_document(finding) for finding in findings]
        with suppress(OSError):
            terminal.show_json({"format": FORMAT, "status": status, "exit_code": exit_code, "errors": errors})
    return exit_code


def _finding_document(finding: Diagnostic) -> dict[str, object]:
    place = finding.place
    return {
        "code": finding.code.identifier,
        "severity": finding.severity,
        "message": finding.message,
        "help": finding.help,
        **({"file": place.file, "line": place.line, "column": place.column} if place else {}),
    }
