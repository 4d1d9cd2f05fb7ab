"""What differs between two archives: config, environment, results."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from flowsim.archive.reader import Archive
from flowsim.archive.sources import INPUTS
from flowsim.executor.compare import Comparison, compare_results


@dataclass(frozen=True)
class Change:
    """A dotted key and its two values. None: that archive has no such key."""

    key: str
    first: Any
    second: Any


@dataclass(frozen=True, kw_only=True)
class Diff:
    same: bool
    """The configs and inputs are equal and the results agree. The environment does not count."""
    config: list[Change]
    environment: list[Change]
    results: Comparison


def diff(first: Archive, second: Archive) -> Diff:
    config = changes(first.config, second.config) + changes(_input_hashes(first), _input_hashes(second))
    results = compare_results(first, second)
    return Diff(
        same=not config and not results.mismatches,
        config=config,
        environment=environment_changes(first, second),
        results=results,
    )


def environment_changes(first: Archive, second: Archive) -> list[Change]:
    return changes(_environment(first), _environment(second))


def changes(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[Change]:
    """
    >>> changes({"a": {"b": 1}, "c": [0, 1]}, {"a": {}, "c": [0, 2]})
    [Change(key='a.b', first=1, second=None), Change(key='c.1', first=1, second=2)]
    """
    return list(_changes(first, second, ()))


def _changes(first: Any, second: Any, path: tuple[str, ...]) -> Iterator[Change]:
    if first == second:
        return
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        for key in {**first, **second}:
            yield from _changes(first.get(key), second.get(key), (*path, str(key)))
    elif isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        for position, pair in enumerate(zip(first, second, strict=True)):
            yield from _changes(*pair, (*path, str(position)))
    else:
        yield Change(".".join(path), first, second)


def _input_hashes(archive: Archive) -> dict[str, str]:
    names = [name for name in archive.files.names() if name.startswith(INPUTS)]
    return {name: f"sha256:{archive.files.sha256(name)}" for name in names}


def _environment(archive: Archive) -> dict[str, Any]:
    """Each fact's value, or its values where the attempts or the points had several."""
    facts = [asdict(environment) for environment in archive.provenance.environments()]
    ways = {(point.method, point.engine, point.device, point.precision): None for point in archive.points}
    facts += [dict(zip(("method", "engine", "device", "precision"), way, strict=True)) for way in ways]
    values: dict[str, list[Any]] = {}
    for fact in facts:
        for key, value in fact.items():
            if value not in values.setdefault(key, []):
                values[key].append(value)
    return {key: found[0] if len(found) == 1 else found for key, found in values.items()}
