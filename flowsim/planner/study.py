"""Plans all the steps of a study before any has run, each on stand-ins for what it takes from the others."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from flowsim.config.experiment import Experiment
from flowsim.config.points import Points
from flowsim.config.step_points import Handover
from flowsim.config.study import SavedForm, Study, expected_handovers
from flowsim.errors import Diagnostic, FlowsimError
from flowsim.planner.experiment import PlannedPoints, plan_and_findings
from flowsim.planner.overheads import Footprint
from flowsim.records.machine import Machine

PlanStep = Callable[[Points, frozenset[Footprint]], PlannedPoints | None]
"""Is told what the earlier steps load. If it gives no plan, the steps that use this one get none."""


def plan_study(study: Study, plan: PlanStep) -> Iterator[tuple[Experiment, PlannedPoints | None]]:
    handovers: dict[str, list[Handover]] = {}
    loaded: frozenset[Footprint] = frozenset()
    for name, step in study.steps.items():
        if any(one.name not in handovers for one in step.earlier):
            continue
        try:
            experiment = study.experiment(name, handovers)
            planned = plan(experiment.points, loaded)
        except FlowsimError as error:
            raise of_step(name, error) from None
        yield experiment, planned
        if planned:
            loaded = loaded.union(one.footprint for model in planned.models for one in model.sizing.workloads)
            if study.is_used(name):
                handovers[name] = expected_handovers(name, experiment, _saved_forms(planned))


def _saved_forms(planned: PlannedPoints) -> Callable[[int, str], SavedForm]:
    @cache
    def form(model: int, output: str) -> SavedForm:
        sizing = planned.models[model].sizing
        own = next(one for one in sizing.workloads if output in one.outputs)
        return own.method.copies > 1, own.method.saved_outline(sizing.point.circuit, own.estimate.settings)

    return lambda index, output: form(planned.owners[index], output)


def study_findings(study: Study, machine: Machine | None) -> list[Diagnostic]:
    """As `plan_findings`, for every step that can be planned."""
    findings: list[Diagnostic] = []
    last: list[Diagnostic] = []

    def plan(points: Points, loaded: frozenset[Footprint]) -> PlannedPoints | None:
        planned, last[:] = plan_and_findings(points, machine, loaded)
        return planned

    for experiment, _ in plan_study(study, plan):
        place = experiment.points[0].place
        findings += [in_step(experiment.name, replace(one, place=one.place or place)) for one in last]
    return findings


def in_step(name: str, finding: Diagnostic) -> Diagnostic:
    return replace(finding, message=f"step `{name}`: {finding.message}")


def of_step(name: str, error: FlowsimError) -> FlowsimError:
    return type(error)(*(in_step(name, finding) for finding in error.diagnostics))
