"""An archive as one HTML file, which runs no script and asks nothing of the network."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2

from flowsim.archive.durable import replacing
from flowsim.archive.layout import CONFIG, refuse_foreign, refuse_inside
from flowsim.archive.reader import Archive, recorded_plans
from flowsim.archive.study import AnyArchive, experiments_of
from flowsim.records.results import PointResult
from flowsim.records.text import format_duration, format_value, plural, printable
from flowsim.report.captions import quantity, qubit_notes
from flowsim.report.cells import (
    error_note,
    ground_note,
    how_it_ran,
    search_effort,
    summary,
    summary_note,
)
from flowsim.report.charts import Chart
from flowsim.report.drawing import drawn
from flowsim.report.gallery import MOST_CHARTED_OUTPUTS, result_charts
from flowsim.report.page_tables import tables
from flowsim.report.run_charts import run_charts
from flowsim.runtime.checks import result_warnings

_MOST_NOTICES = 8
_MOST_CONFIG_CHARACTERS = 100_000


def write_report(archive: AnyArchive, target: Path, force: bool = False) -> None:
    refuse_inside(archive.path, target)
    if not force:
        refuse_foreign(target, _is_report, "a report that flowsim wrote")
    page = report_html(archive)
    with replacing(target) as draft:
        draft.write_text(page, encoding="utf-8")


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1 << 16)
    return start.lstrip().startswith(b"<!DOCTYPE html>") and b": flowsim report</title>" in start


def report_html(archive: AnyArchive) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("flowsim.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    config, parts = archive.config, experiments_of(archive)
    damage = archive.damage()
    notices = _notices(archive, damage)
    first_notices = list(islice(notices, _MOST_NOTICES))
    authors = config.get("authors") or []
    return templates.get_template("page.html").render(
        name=archive.name,
        status="fails its hashes" if damage else _state(archive),
        description=config.get("description") or "",
        authors=", ".join(map(str, authors)) if isinstance(authors, list) else str(authors),
        facts=_facts(archive)
        if isinstance(archive, Archive)
        else [plural(len(archive.results.steps), "step")],
        checks=len(archive.checks),
        passed=sum(verdict.passed for verdict in archive.checks),
        notices=first_notices,
        more_notices=sum(1 for _ in notices),
        parts=[_part(step, own) for step, own in parts.items()],
        config=archive.read(CONFIG).decode("utf-8-sig")[:_MOST_CONFIG_CHARACTERS],
    )


def _part(step: str | None, archive: Archive) -> dict[str, Any]:
    """What the page shows of one experiment."""
    points = archive.points
    figures = list(_headline_figures(archive, points[0])) if len(points) == 1 else []
    figures += [
        (name, summary(row.output(), 10), summary_note(row) + error_note(row.output()))
        for name, (row, *others) in islice(archive.summaries.items(), MOST_CHARTED_OUTPUTS)
        if not others and isinstance(row.value, float)
    ]
    return {
        "step": step,
        "facts": [_state(archive), *_facts(archive)],
        "figures": figures,
        "charts": _pictures(result_charts(archive)),
        "run_charts": _pictures(run_charts(archive)),
        "tables": list(tables(archive)),
        "provenance": list(_provenance(archive)),
    }


def _pictures(charts: Iterable[Chart]) -> list[tuple[str, str, str]]:
    return [(one.title, "; ".join(one.notes), base64.b64encode(drawn(one)).decode()) for one in charts]


def _state(archive: AnyArchive) -> str:
    """`complete` only if no check missed."""
    missed = sum(not verdict.passed for verdict in archive.checks)
    status = [archive.status] * (archive.status != "complete" or not missed)
    return ", ".join(status + [f"{plural(missed, 'check')} missed"] * bool(missed))


def _facts(archive: Archive) -> list[str]:
    points = archive.points
    ways = list(dict.fromkeys(how_it_ran(point) for point in points))
    seconds = format_duration(sum(point.seconds.total for point in points))
    return [*qubit_notes(archive, points), plural(len(points), "point"), *ways[:4], seconds]


def _notices(archive: AnyArchive, damage: Sequence[str]) -> Iterator[str]:
    """What a reader must know before they trust the charts."""
    if archive.status == "incomplete":
        yield "The run is incomplete: only its finished points are shown."
    yield from (f"The archive does not verify: {cause}." for cause in damage)
    parts = experiments_of(archive)
    for step in archive.provenance.steps or ():
        yield from [f"The step {step} has not run."] * (step not in parts)
    for name, own in parts.items():
        yield from (f"{name}: " * bool(name) + notice for notice in _experiment_notices(own))


def _experiment_notices(archive: Archive) -> Iterator[str]:
    for name, rows in archive.summaries.items():
        if missing := sum(row.missing or 0 for row in rows):
            yield f"The summary {name} lacks {plural(missing, 'point')}."
    yield from (check.miss for check in archive.checks if check.miss and check.is_of_summary)
    misses = [check for check in archive.checks if check.miss and not check.is_of_summary]
    is_sweep, missed = len(archive.points) > 1, {check.point for check in misses}
    labels = {
        point.index: f"{point.label()}: " * is_sweep
        for point in archive.points
        if point.error or point.index in missed
    }
    yield from (f"{labels[point.index]}failed: {point.error}" for point in archive.points if point.error)
    yield from (f"{labels.get(check.point, '')}{check.miss}" for check in misses)
    stated = {(check.point, check.miss) for check in misses}
    for point in archive.points:
        warnings = (warning.message for warning in result_warnings(point, ""))
        yield from (
            f"{point.label()}: " * is_sweep + one for one in warnings if (point.index, one) not in stated
        )


def _headline_figures(archive: Archive, point: PointResult) -> Iterator[tuple[str, str, str]]:
    """A lone point's single numbers: name, value and a remark."""
    expected = {
        verdict.output: f"; expected {format_value(verdict.expected, 10)}" + ", missed" * (not verdict.passed)
        for verdict in archive.checks
        if verdict.expected is not None
    }
    for name, output in point.outputs.items():
        if isinstance(output.value, int | float):
            label = ": ".join(dict.fromkeys([name, quantity(archive, name)]))
            yield label, summary(output, 10), output.accuracy + error_note(output) + expected.get(name, "")
    if search := point.optimisation:
        work = search_effort(search)
        yield f"search by {search.optimizer}", "converged" if search.converged else "not converged", work
    if ground := point.ground_state:
        yield "ground state's energy", f"{ground.energy:.10g}", ground_note(ground)
    if loss := point.truncation:
        remark = f"at least {loss.fidelity_bound:.4g}; bond {loss.max_bond}"
        yield "fidelity estimate", f"{loss.fidelity_estimate:.6g}", remark


def _provenance(archive: Archive) -> Iterator[tuple[str, Any]]:
    provenance = archive.provenance
    yield "Experiment", provenance.experiment
    yield "Seed", provenance.seed
    if provenance.overrides:
        yield "Overrides", ", ".join(provenance.overrides)
    if git := provenance.git:
        yield "Git commit", git.commit + " (the config differs from it)" * git.config_modified
    if licence := archive.config.get("license"):
        yield "Licence", format_value(licence)
    reasons = dict.fromkeys(plan.reason for plan in recorded_plans(archive.files))
    yield from (("Method", reason) for reason in list(reasons)[:3])
    for attempt in provenance.attempts:
        times = f"{attempt.started} to {attempt.ended or 'a time unknown: it was killed'}"
        yield "Run", times.replace("T", " ").replace("+00:00", " UTC")
    for used in provenance.environments():
        ranks = f", {used.ranks} ranks" * (used.ranks > 1)
        yield "Machine", f"{used.processor}, {plural(used.threads, 'thread')}{ranks}; {used.system}"
        yield from ((name, f"{model}; driver {used.driver}") for name, model in used.devices.items())
        yield "Software", ", ".join(f"{name} {version}" for name, version in used.versions.items())
