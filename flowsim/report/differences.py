"""A diff or a reproduction, as text."""

from collections.abc import Sequence

from flowsim.archive.compare import Change, Comparison, Diff
from flowsim.records.text import columns, format_value, plural
from flowsim.workflow.reproduce import Reproduction

_MOST_LINES = 30


def diff_text(diff: Diff) -> str:
    lines = [*_changes("config", diff.config), *_changes("environment", diff.environment)]
    return "\n".join([*lines, *_results(diff.results)])


def reproduction_text(reproduction: Reproduction) -> str:
    lines = [*_changes("environment", reproduction.environment), *_results(reproduction.results)]
    return "\n".join([*lines, "reproduced" if reproduction.reproduced else "not reproduced"])


def _changes(title: str, changes: Sequence[Change]) -> list[str]:
    if not changes:
        return [f"{title}: the same"]
    rows = [[change.key, _side(change.first), "->", _side(change.second)] for change in changes]
    return [f"{title}: {plural(len(rows), 'difference')}", *_capped(columns(rows))]


def _side(value: object) -> str:
    return "(none)" if value is None else format_value(value, digits=16)


def _results(comparison: Comparison) -> list[str]:
    outputs = plural(comparison.outputs, "output")
    if comparison.mismatches:
        lines = [f"  {mismatch.message}" for mismatch in comparison.mismatches]
        return [f"results: {plural(len(lines), 'difference')}", *_capped(lines)]
    if comparison.identical:
        return [f"results: identical, bit for bit ({outputs})"]
    return [
        f"results: agree within tolerance ({outputs}; "
        f"the largest difference that is not from sampling is {comparison.largest_difference:.2g})"
    ]


def _capped(lines: list[str]) -> list[str]:
    more = [f"  ... and {len(lines) - _MOST_LINES:,} more; `--json` lists all"] * (len(lines) > _MOST_LINES)
    return lines[:_MOST_LINES] + more
