"""A lint report for people, for scripts, for GitHub's annotations, and as SARIF 2.1.0."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from flowsim.codes import Code
from flowsim.errors import Diagnostic, Place
from flowsim.linter.checks import Report
from flowsim.records.documents import FORMAT
from flowsim.records.text import plural
from flowsim.version import VERSION

_GITHUB_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_GITHUB_PROPERTY = _GITHUB_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def summary(report: Report) -> str:
    counts = {"config": len(report.configs), "error": report.errors, "warning": report.warnings}
    configs, errors, warnings = (plural(count, noun) for noun, count in counts.items())
    return f"Checked {configs}: {f'{errors} and {warnings}' if report.findings else 'no findings'}."


def as_text(report: Report) -> str:
    return "\n\n".join([*map(str, report.findings), summary(report)])


def as_json(report: Report) -> str:
    document = {
        "format": FORMAT,
        "configs": [str(path) for path in report.configs],
        "errors": report.errors,
        "warnings": report.warnings,
        "findings": [_json_finding(finding) for finding in report.findings],
    }
    return json.dumps(document, indent=2)


def as_github(report: Report) -> str:
    return "\n".join([*map(_annotation, report.findings), summary(report)])


def as_sarif(report: Report) -> str:
    codes = sorted({finding.code for finding in report.findings}, key=lambda code: code.identifier)
    run = {
        "tool": {"driver": {"name": "flowsim", "version": VERSION, "rules": list(map(_sarif_rule, codes))}},
        "columnKind": "unicodeCodePoints",
        "results": [_sarif_result(finding, codes.index(finding.code)) for finding in report.findings],
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


FORMATS: dict[str, Callable[[Report], str]] = {
    "text": as_text,
    "json": as_json,
    "github": as_github,
    "sarif": as_sarif,
}


def _place(finding: Diagnostic) -> Place:
    assert finding.place is not None
    return finding.place


def _with_help(finding: Diagnostic) -> str:
    return f"{finding.message}\nhelp: {finding.help}" if finding.help else finding.message


def _from_here(file: str) -> Path:
    """Code hosts want paths from the repository's root, which is where their jobs run."""
    path = Path(file)
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _json_finding(finding: Diagnostic) -> dict[str, Any]:
    place = _place(finding)
    return {
        "file": place.file,
        "line": place.line,
        "column": place.column,
        "width": place.width,
        "code": finding.code.identifier,
        "severity": finding.severity,
        "message": finding.message,
        "help": finding.help,
        "source_line": place.source_line,
    }


def _annotation(finding: Diagnostic) -> str:
    place = _place(finding)
    properties = {
        "file": _from_here(place.file).as_posix(),
        "line": place.line,
        "col": place.column,
        "endColumn": place.column and place.column + place.width - 1,
        "title": f"flowsim {finding.code.identifier}",
    }
    listed = (f"{key}={str(value).translate(_GITHUB_PROPERTY)}" for key, value in properties.items() if value)
    return f"::{finding.severity} {','.join(listed)}::{_with_help(finding).translate(_GITHUB_MESSAGE)}"


def _sarif_rule(code: Code) -> dict[str, Any]:
    text = {"text": code.description}
    name = code.name.title().replace("_", "")
    return {
        "id": code.identifier,
        "name": name,
        "shortDescription": text,
        "fullDescription": text,
        "help": text,
    }


def _sarif_result(finding: Diagnostic, rule_index: int) -> dict[str, Any]:
    place, path = _place(finding), _from_here(_place(finding).file)
    line, column = place.line or 1, place.column or 1
    uri = path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")
    region = {"startLine": line, "startColumn": column, "endLine": line, "endColumn": column + place.width}
    return {
        "ruleId": finding.code.identifier,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": {"text": _with_help(finding)},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
    }
