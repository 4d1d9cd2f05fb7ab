"""`flowsim plan`."""

from typing import Annotated

import typer

from flowsim.cli.options import ConfigArgument, JsonOption, SetOption
from flowsim.cli.terminal import show, show_json, tell_findings
from flowsim.methods.statevector.mpi.launch import launch


def plan(
    config: ConfigArgument,
    overrides: SetOption = None,
    machine: Annotated[
        str | None,
        typer.Option(
            "--machine",
            metavar="NAME|FILE",
            help="Plan for a machine file, or for a100-40gb, a100-80gb, h100, h200, mi250x or mi300x.",
        ),
    ] = None,
    ranks: Annotated[
        int, typer.Option("--ranks", metavar="N", help="Plan for one state vector over N MPI ranks.")
    ] = 1,
    as_json: JsonOption = False,
) -> None:
    """Show the method, every allocation, the peak and a rough time, without running."""
    from flowsim.config.experiment import load_experiment
    from flowsim.planner.experiment import plan_experiment
    from flowsim.planner.machine_file import described_machine
    from flowsim.records.plan import plan_document
    from flowsim.report.plan import plan_table

    described = None if machine is None else described_machine(machine)
    experiment = load_experiment(config, overrides or ())
    tell_findings(experiment.warnings)
    if launch() and described is None and ranks == 1:
        from flowsim.workflow.ranks import plan_over_ranks

        planned = plan_over_ranks(experiment)
    else:
        planned = plan_experiment(experiment.points, described, ranks, explain=True)
    plans = [one.plan for one in planned]
    if as_json:
        show_json(plan_document(experiment.name, plans))
    else:
        show(plan_table(experiment.name, plans, planned[0].sizing.machine))
    tell_findings(dict.fromkeys(warning for one in plans for warning in one.warnings))
