"""The `summaries` section, checked against the outputs and the sweep."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

from flowsim.circuit.formula import brief
from flowsim.codes import Code
from flowsim.config.build.scope import Scope
from flowsim.config.findings import quoted
from flowsim.config.point import Summary
from flowsim.config.points import Points
from flowsim.config.schema.models import SummarySection
from flowsim.config.schema.root import Config
from flowsim.config.yaml.document import At
from flowsim.errors import ConfigError, did_you_mean
from flowsim.records.text import plural

_KINDS = "mean", "min", "max", "extrapolate"

Settings = Mapping[str, Any]


def build_summaries(scope: Scope, config: Config) -> dict[str, Summary]:
    summaries: dict[str, Summary] = {}
    for name, section in (config.summaries or {}).items():
        with scope.collecting(("summaries", name)):
            summaries[name] = _summary(scope, name, section, config, summaries)
    return summaries


def _summary(
    scope: Scope, name: str, section: SummarySection, config: Config, earlier: Mapping[str, Summary]
) -> Summary:
    at: At = "summaries", name
    if name in config.outputs:
        message = f"an output is called `{brief(name)}` too"
        raise scope.error(Code.CONFLICT, message, at, "give the summary another name", key=True)
    kind = scope.one_of(section, _KINDS, at)
    of, names = getattr(section, kind), list(config.summaries or ())
    if of not in config.outputs and of not in earlier:
        if of in names[: names.index(name)] or scope.shared.damaged:
            raise ConfigError
        help = did_you_mean(of[:100], [*config.outputs, *earlier]) or "name an output, or a summary above it"
        raise scope.error(Code.UNKNOWN_NAME, f"no output is called `{brief(of)}`", (*at, kind), help)
    for key in ("to", "fit", "asymptote"):
        is_used = kind == "extrapolate" and (key != "asymptote" or section.fit == "exponential")
        if getattr(section, key) is not None and not is_used:
            message = f"`{key}` serves only {'an exponential fit' if key == 'asymptote' else '`extrapolate`'}"
            raise scope.error(Code.CONFLICT, message, (*at, key), "remove it", key=True)
    if not section.over or (kind == "extrapolate" and section.over[1:]):
        raise scope.error(Code.VALUE, f"`{kind}` goes over one key", (*at, "over"), "name one swept key")
    to = math.inf if section.to == math.inf else _fixed(scope, section.to or 0, (*at, "to"))
    asymptote = None if section.asymptote is None else _fixed(scope, section.asymptote, (*at, "asymptote"))
    output, place = earlier[of].output if of in earlier else of, scope.place(at, key=True)
    fit = cast(Any, section.fit or "linear")
    return Summary(name, cast(Any, kind), of, output, tuple(section.over), place, to, fit, asymptote)


def _fixed(scope: Scope, raw: Any, at: At) -> float:
    if isinstance(raw, str) and scope.expression(raw, at) != (number := scope.number(raw, at)):
        raise scope.error(Code.VALUE, f"`{at[-1]}` cannot use parameters", at, f"write {number:.12g}")
    return float(scope.number(raw, at))


def check_summaries(scope: Scope, summaries: Mapping[str, Summary], points: Points) -> None:
    """Finds what would fail whatever the results."""
    if not summaries:
        return
    every = list(map(points.settings, range(len(points)))), list(range(len(points)))
    rows: dict[str, tuple[list[dict[str, Any]], list[int]]] = {}
    for name, summary in summaries.items():
        with scope.collecting(("summaries", name)):
            if summary.of in summaries and summary.of not in rows:
                raise ConfigError
            settings, firsts = rows.get(summary.of, every)
            _check_source(scope, summary, settings, points)
            groups = summary.groups(settings)
            for rest, members in groups:
                _check_group(scope, summary, rest, [settings[member] for member in members])
                _check_expected(scope, name, points, [firsts[member] for member in members], len(groups))
            rows[name] = [rest for rest, _ in groups], [firsts[members[0]] for _, members in groups]


def _check_source(scope: Scope, summary: Summary, settings: Sequence[Settings], points: Points) -> None:
    at: At = "summaries", summary.name
    for request in {point.outputs.get(summary.output) for point in points.distinct}:
        is_ordered = summary.kind in ("min", "max")
        if request is None or request.number == "file" or (request.number == "complex" and is_ordered):
            message = f"`{summary.output}` does not have {'real ' * is_ordered}numbers at every point"
            help = "name an output that gives numbers, such as an `expectation`"
            raise scope.error(Code.CONFLICT, message, (*at, summary.kind), help)
    for place, key in enumerate(summary.over):
        if any(key not in own for own in settings):
            swept = list(settings[0])
            help = did_you_mean(key[:100], swept) or (f"it has {quoted(swept)}" if swept else "add a `sweep`")
            message = f"`{summary.of}` is not swept over `{brief(key)}`"
            raise scope.error(Code.UNKNOWN_NAME, message, (*at, "over", place), help)


def _check_group(scope: Scope, summary: Summary, rest: Settings, members: Sequence[Settings]) -> None:
    if summary.kind != "extrapolate":
        return
    at, key = ("summaries", summary.name, "over"), summary.over[0]
    places = [own[key] for own in members]
    if not all(type(place) in (int, float) for place in places):
        raise scope.error(Code.VALUE, f"the values of `{key}` are not all numbers", at, "sweep plain numbers")
    if summary.to == math.inf and 0 in places:
        raise scope.error(Code.VALUE, f"a fit in 1/`{key}` has no place for 0", at, "leave that value out")
    if len(set(places)) < summary.unknowns:
        where = f" for each setting of {quoted(rest)}" if rest else ""
        message = f"a fit that is {summary.fit} needs {summary.unknowns} values of `{key}`{where}"
        help = "sweep more values, or choose a simpler `fit`"
        raise scope.error(Code.VALUE, f"{message}, but has {len(set(places))}", at, help)


def _check_expected(scope: Scope, name: str, points: Points, members: Sequence[int], rows: int) -> None:
    distinct = {id(own := points.like(index).summary_checks): own for index in members}.values()
    first, *others = ([check for check in own if check.output == name] for own in distinct)
    if any(own != first for own in others):
        message = f"what is expected of `{name}` depends on a key that it sums up over"
        raise scope.error(Code.CONFLICT, message, ("expect", name), "use only the keys that remain", key=True)
    if first and first[0].row is not None and len(first) != rows:
        message = f"`values` has {len(first)} items, but the summary has {plural(rows, 'row')}"
        help = "give one for each row, or one `value` for all"
        raise scope.error(Code.VALUE, message, ("expect", name, "values"), help, key=True)
