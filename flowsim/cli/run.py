"""`flowsim run`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowsim.cli.head_start import start_stated_gpu
from flowsim.cli.options import (
    ConfigArgument,
    JsonOption,
    SchedulerOption,
    SetOption,
    SlurmOption,
    WorkersOption,
)
from flowsim.cli.terminal import show, show_bytes, tell, tell_findings
from flowsim.methods.statevector.mpi.launch import launch
from flowsim.workflow.stopping import Interrupted

if TYPE_CHECKING:
    from flowsim.workflow.run import Outcome


def run(
    config: ConfigArgument,
    out: Annotated[
        Path | None,
        typer.Option("--out", metavar="DIR", help="The archive's folder. Default: runs/NAME-HASH."),
    ] = None,
    overrides: SetOption = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Compute anew. The old results stay until the new are whole.")
    ] = False,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    slurm: SlurmOption = None,
    as_json: JsonOption = False,
) -> int:
    """Plan, run and archive an experiment, or resume it."""
    if not (workers or scheduler or slurm or launch()):
        start_stated_gpu(config, overrides or ())
    from flowsim.cli.progress import TerminalObserver
    from flowsim.config.experiment import load_experiment
    from flowsim.workflow.cluster import point_source
    from flowsim.workflow.run import RunOptions, run_experiment

    observer = TerminalObserver()
    # Whatever a library prints must not end up among the results.
    with redirect_stdout(sys.stderr), point_source(workers, scheduler, slurm, observer) as source:
        experiment = load_experiment(config, overrides or ())
        outcome = run_experiment(experiment, RunOptions(out, fresh, source, observer))
    _print_results(outcome, as_json)
    tell_findings(finding for error in outcome.errors for finding in error.diagnostics)
    tell(f"archive: {outcome.folder}")
    if stop := outcome.interruption:
        stop = stop if isinstance(stop, Interrupted) else Interrupted()
        tell(f"{stop}: finished points are kept, and the same command resumes the run")
        return stop.exit_code
    return outcome.errors[0].exit_code if outcome.errors else 0


def _print_results(outcome: "Outcome", as_json: bool) -> None:
    from flowsim.archive.files import FolderFiles
    from flowsim.archive.layout import RESULTS
    from flowsim.report.table import results_table

    if as_json:
        show_bytes(FolderFiles(outcome.folder).chunks(RESULTS))
    else:
        show(results_table(outcome.results, outcome.verdicts))
