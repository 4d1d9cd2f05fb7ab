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
            help="Plan for a machine file, or for a GPU preset such as h100, rtx4090 or mi300x.",
        ),
    ] = None,
    ranks: Annotated[
        int, typer.Option("--ranks", metavar="N", help="Plan for one state vector over N MPI ranks.")
    ] = 1,
    as_json: JsonOption = False,
) -> None:
    """Show the method, every allocation, the peak and a rough time, without running."""
    from flowsim.config.points import Points
    from flowsim.config.study import Study, load_config
    from flowsim.planner.experiment import PlannedPoints, plan_experiment
    from flowsim.planner.machine_file import described_machine
    from flowsim.planner.overheads import Footprint
    from flowsim.planner.study import plan_study
    from flowsim.records.documents import FORMAT
    from flowsim.records.plan import plan_document
    from flowsim.report.plan import plan_table, study_line

    def plan_points(points: Points, loaded: frozenset[Footprint] = frozenset()) -> PlannedPoints:
        if launch() and described is None and ranks == 1:
            from flowsim.workflow.ranks import plan_over_ranks

            return plan_over_ranks(points, loaded)
        return plan_experiment(points, described, ranks, explain=True, loaded=loaded)

    described = None if machine is None else described_machine(machine)
    loaded = load_config(config, overrides or ())
    tell_findings(loaded.warnings)
    is_study = isinstance(loaded, Study)
    each = (
        plan_study(loaded, plan_points)
        if isinstance(loaded, Study)
        else [(loaded, plan_points(loaded.points))]
    )
    steps = {one.name: (list(own.plans), own.models[0].sizing.machine) for one, own in each if own}
    if as_json:
        documents = {name: plan_document(name, plans) for name, (plans, _) in steps.items()}
        whole = {"format": FORMAT, "name": loaded.name, "steps": documents}
        show_json(whole if is_study else documents[loaded.name])
    else:
        tables = [plan_table(f"{'step ' * is_study}{name}", *own) for name, own in steps.items()]
        show(
            "\n\n".join(
                [*[study_line(loaded.name, [plans for plans, _ in steps.values()])] * is_study, *tables]
            )
        )
    tell_findings(
        dict.fromkeys(warning for plans, _ in steps.values() for one in plans for warning in one.warnings)
    )
