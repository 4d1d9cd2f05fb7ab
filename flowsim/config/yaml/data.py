"""Plain data: mappings with text keys, lists, text, numbers, booleans and None. Never changed in place."""

import json
import math
import numbers
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any, TypeAlias

import numpy as np

from flowsim.circuit.formula import brief
from flowsim.codes import Code
from flowsim.config.yaml.document import INTEGER_DIGITS, MAX_YAML_DEPTH, TEXT_KEYS, At, scalar
from flowsim.errors import ConfigError, Place

MAX_MAPPING_VALUES = 50_000_000
"""Values in a config that Python code hands over."""

Converter: TypeAlias = Callable[[Any, At], Any]
"""Gives the plain data for another library's object, or None."""

_BARE = re.compile(r"[A-Za-z_][\w./*+()^-]*( [\w./*+()^-]+)*", re.ASCII)
_LONGEST_SIMPLE_KEY = 1000
_LINE_WIDTH = 100


def dotted(at: At) -> str:
    """
    >>> dotted(("noise", 0, "after"))
    'noise[0].after'
    """
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in at).removeprefix(".")


def described(value: Any) -> str:
    """A value as a message names it."""
    if isinstance(value, dict | list):
        return f"{'a' if value else 'an empty'} {'list' if isinstance(value, list) else 'mapping'}"
    if isinstance(value, str) and not isinstance(scalar(value), str):
        return f"the text `{brief(value)}`" if value else "empty text"
    return "nothing" if value is None else f"`{brief(str(value).lower() if type(value) is bool else value)}`"


def depth_within(data: Any, at: At) -> int:
    """How many steps of the path exist in the data."""
    for depth, step in enumerate(at):
        in_list = isinstance(data, list) and isinstance(step, int) and step < len(data)
        if not (in_list or (isinstance(data, dict) and step in data)):
            return depth
        data = data[step]
    return len(at)


def value_at(data: Any, at: At) -> Any:
    """None if the path does not exist."""
    return reduce(getitem, at, data) if depth_within(data, at) == len(at) else None


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def merged(base: Any, change: Any) -> Any:
    """Mappings merge, None removes, and anything else replaces."""
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    changed = {key: merged(base.get(key), value) for key, value in change.items()}
    return {key: value for key, value in (base | changed).items() if value is not None or key not in base}


def replaced(data: Any, changes: Mapping[At, Any]) -> Any:
    """The data with new values at these paths. None removes a key, and missing mappings are made."""
    if () in changes:
        return changes[()]
    by_step: dict[Any, dict[At, Any]] = {}
    for at, value in changes.items():
        by_step.setdefault(at[0], {})[at[1:]] = value
    copy: Any = data.copy() if isinstance(data, dict | list) else {}
    for step, inner in by_step.items():
        if isinstance(copy, list):
            copy[step] = replaced(copy[step], inner)
        elif (value := replaced(copy.get(step), inner)) is None:
            copy.pop(step, None)
        else:
            copy[step] = value
    return copy


def plain(config: Mapping[Any, Any], convert: Converter = lambda value, at: None) -> dict[str, Any]:
    """A config from Python code as the same data that its YAML would give."""
    _count_values(config, {}, 0)
    result: dict[str, Any] = _plain(config, (), convert)
    return result


def _count_values(value: Any, counted: dict[int, int], depth: int) -> int:
    """Refuses data that holds itself or, by holding one list many times, would expand past the limit."""
    if isinstance(value, str | bytes) or not isinstance(value, Mapping | Sequence):
        return int(value.size) if isinstance(value, np.ndarray) else 1
    if id(value) not in counted:
        total = len(value)
        if depth < MAX_YAML_DEPTH and total <= MAX_MAPPING_VALUES:
            items = value.values() if isinstance(value, Mapping) else value
            total = 1 + sum(_count_values(item, counted, depth + 1) for item in items)
        if depth >= MAX_YAML_DEPTH or total > MAX_MAPPING_VALUES:
            message = (
                f"the config passes the limit of {MAX_YAML_DEPTH} levels or {MAX_MAPPING_VALUES:,} values"
            )
            raise ConfigError.of(Code.LIMIT, message, help="check that no list or mapping holds itself")
        counted[id(value)] = total
    return counted[id(value)]


def _plain(value: Any, at: At, convert: Converter) -> Any:
    if type(value).__module__ not in ("builtins", "numpy") and (converted := convert(value, at)) is not None:
        return converted
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str | os.PathLike):
        return str(value).encode(errors="replace").decode()
    if isinstance(value, numbers.Complex):
        number = _plain_number(value)
        return str(number) if at and at[-1] in TEXT_KEYS else number
    if isinstance(value, Mapping):
        return {str(key): _plain(item, (*at, str(key)), convert) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return [_plain(item, (*at, index), convert) for index, item in enumerate(value)]
    message = f"a config cannot hold a {type(value).__name__}"
    raise ConfigError.of(Code.VALUE, message, Place(dotted(at)), "use numbers, text, lists and mappings")


def _plain_number(value: Any) -> int | float | str:
    if isinstance(value, numbers.Integral):
        if int(value).bit_length() > 300:
            return math.inf
        return int(value) if abs(int(value)) < 10**INTEGER_DIGITS else str(value)
    return float(value) if isinstance(value, numbers.Real) else str(complex(value))


def to_yaml(data: Mapping[str, Any], indent: str = "") -> str:
    """YAML that reads back as exactly this data.

    >>> print(to_yaml({"name": "1e3", "circuit": {"gates": [{"h": 0}]}}))
    name: "1e3"
    circuit:
      gates:
        - {h: 0}
    <BLANKLINE>
    """
    lines = []
    for key, value in data.items():
        head = f"{indent}{_flow(key)}:"
        if (
            isinstance(value, dict)
            and value
            and all(len(_flow(name)) < _LONGEST_SIMPLE_KEY for name in value)
        ):
            lines.append(f"{head}\n{to_yaml(value, indent + '  ')}")
        elif isinstance(value, list) and value and _is_long(value):
            lines += [f"{head}\n", *(f"{indent}  - {_flow(item)}\n" for item in value)]
        else:
            lines.append(f"{head} {_flow(value)}\n")
    return "".join(lines)


def _is_long(items: list[Any]) -> bool:
    return isinstance(items[0], dict) or len(items) > _LINE_WIDTH or len(_flow(items)) > _LINE_WIDTH


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        keys = (text if len(text) < _LONGEST_SIMPLE_KEY else f"? {text} " for text in map(_flow, value))
        entries = (f"{key}: {_flow(item)}" for key, item in zip(keys, value.values(), strict=True))
        return f"{{{', '.join(entries)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value).replace("inf", ".inf").replace("nan", ".nan")
    if not isinstance(value, str):
        return json.dumps(value)
    if _BARE.fullmatch(value) and scalar(value) == value:
        return value
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(letter if letter.isprintable() else f"\\U{ord(letter):08x}" for letter in quoted)
