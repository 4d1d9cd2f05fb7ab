"""The dotted keys of `sweep` and `--set`."""

import re
from collections.abc import Mapping
from typing import Any

from flowsim.circuit.formula import CONSTANTS, FUNCTION_NAMES, NAME, brief
from flowsim.codes import Code
from flowsim.config.schema.models import Range
from flowsim.config.schema.root import Config
from flowsim.config.schema.validation import HOMES, unknown_key_help
from flowsim.config.yaml.data import depth_within, dotted, merged, replaced, texts_in, value_at
from flowsim.config.yaml.document import MAX_YAML_DEPTH, TEXT_KEYS, At, Document
from flowsim.config.yaml.layers import Layers
from flowsim.errors import ConfigError, Place, did_you_mean

_INDEX = re.compile(r"[\[(]([0-9]+)[\])]")
_USUAL_NAMES = ("steps", "start", "summaries", "observables")
"""Config keys that name a parameter unless the config has them."""


def parameters_of(data: Mapping[str, Any]) -> Mapping[str, Any]:
    parameters = data.get("parameters")
    return parameters if isinstance(parameters, dict) else {}


def path_of(key: str, data: Mapping[str, Any]) -> At:
    """Where a key leads. A bare name means a parameter, unless it is only a config key.

    >>> path_of("noise.0.bit_flip", {"noise": [{}]}), path_of("seed", {"parameters": {"seed": 1}})
    (('noise', 0, 'bit_flip'), ('parameters', 'seed'))
    """
    steps = _INDEX.sub(r".\1", key.strip()).split(".")
    if not all(steps) or len(steps) > MAX_YAML_DEPTH:
        raise ConfigError.of(
            Code.UNKNOWN_KEY, f"`{brief(key)}` is not a key", help="write one like `mps.max_bond`"
        )
    is_bare = len(steps) == 1 or steps[1].isdigit()
    is_parameter = steps[0] in parameters_of(data) or (steps[0] in _USUAL_NAMES and steps[0] not in data)
    if steps[0] not in Config.known_keys() or (is_bare and is_parameter):
        steps.insert(0, "parameters")
    at: list[str | int] = []
    value: Any = data
    for step in steps:
        if isinstance(value, list):
            if not (step.isascii() and step.isdigit() and len(step) < 10 and int(step) < len(value)):
                message = f"`{dotted(tuple(at))}` is a list of {len(value)}, and has no item `{brief(step)}`"
                raise ConfigError.of(
                    Code.UNKNOWN_KEY, message, help="items count from 0, as in `noise.0.bit_flip`"
                )
            at.append(int(step))
            value = value[int(step)]
        else:
            at.append(step)
            value = value.get(step) if isinstance(value, dict) else None
    return tuple(at)


def unknown_key(key: str, data: Mapping[str, Any], place: Place | None = None) -> ConfigError:
    name = key.partition(".")[0]
    help = did_you_mean(name[:100], parameters_of(data)) or unknown_key_help(name, Config.known_keys())
    if not did_you_mean(name[:100], parameters_of(data)) and (home := HOMES.get(name)):
        help = f"did you mean `{home}.{key}`?"
    return ConfigError.of(
        Code.UNKNOWN_KEY, f"`{brief(name)}` is neither a parameter nor a config key", place, help
    )


def is_undeclared(key: str, at: At, value: Any, data: Mapping[str, Any]) -> bool:
    """Whether the key brings in a parameter that `parameters` lacks. Refuses one that cannot be that."""
    if at[0] != "parameters" or len(at) == 1 or depth_within(data, at) >= 2:
        return False
    known = {*parameters_of(data), *CONSTANTS, *FUNCTION_NAMES}
    words = (word for text in texts_in(value) for word in re.findall(rf"(?<![0-9.]){NAME.pattern}", text))
    if len(at) > 2 or value is None or not NAME.fullmatch(str(at[1])) or not known.issuperset(words):
        raise unknown_key(key.removeprefix("parameters."), data)
    return True


def apply_override(layers: Layers, text: str, option: str) -> str | None:
    """Apply one `KEY=VALUE`. Gives the parameter's name if it was not declared."""
    key, equals, written = (part.strip() for part in text.partition("="))
    if not (equals and written):
        help = "write KEY=VALUE, as in `--set mps.max_bond=64`; the value `null` removes a key"
        raise ConfigError.of(Code.USAGE, "the option gives no value", help=help)
    if key == "extends":
        raise ConfigError.of(Code.USAGE, "`extends` cannot be set", help="write it in a config")
    step, key, data = _within_step(key, layers.data)
    at = _path_in_sweep(key, data) or path_of(key, data)
    value = _value(written, at)
    undeclared = is_undeclared(key, at, value, data)
    changes = {(*step, "sweep"): _sweep_without(at, data)}
    for name, own in steps_of(layers.data).items() if not step and at[0] != "steps" else ():
        changes["steps", name, "sweep"] = _sweep_without(at, merged(data | {"sweep": None}, own))
        if depth_within(own, at) == len(at) and at != ("sweep",):
            changes[("steps", name, *at)] = value
    stated = {
        path: one
        for path, one in changes.items()
        if depth_within(layers.data, path) == len(path) and value_at(layers.data, path) != one
    }
    layers.data = replaced(layers.data, stated) if stated else layers.data
    if step and value is None and depth_within(layers.data, at) == len(at):
        # Within a step, a null stays, to remove the key from what the step is merged over.
        layers.override(step, _with_null(value_at(layers.data, step), at), option)
    else:
        layers.override((*step, *at), value, option)
    return str(at[1]) if undeclared else None


def _with_null(data: Any, at: At) -> Any:
    own = data if isinstance(data, dict) else {}
    return own | {at[0]: _with_null(own.get(at[0]), at[1:])} if at else None


def steps_of(data: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Those that are mappings or empty."""
    steps = data["steps"] if isinstance(data.get("steps"), dict) else {}
    return {name: own or {} for name, own in steps.items() if isinstance(own, dict | None)}


def _within_step(key: str, data: dict[str, Any]) -> tuple[At, str, dict[str, Any]]:
    """For `steps.NAME.KEY`: the step's path, the rest of the key, and the data that it is a key of."""
    first, name, rest = [*key.split(".", 2), "", ""][:3]
    if first != "steps" or not rest:
        return (), key, data
    if name not in (steps := steps_of(data)):
        help = did_you_mean(name[:100], steps) or "name a key of `steps`"
        raise ConfigError.of(Code.UNKNOWN_NAME, f"no step is called `{brief(name)}`", help=help)
    shared = {key: value for key, value in data.items() if key not in ("steps", "sweep")}
    return ("steps", name), rest, merged(shared | {"start": None}, steps[name])


def _path_in_sweep(key: str, data: Mapping[str, Any]) -> At:
    """A grid's keys hold dots themselves, as in `sweep.mps.max_bond`."""
    if not key.startswith("sweep.") or isinstance(data.get("sweep"), list):
        return ()
    swept = key.removeprefix("sweep.")
    start, _, last = swept.rpartition(".")
    return ("sweep", start, last) if start and last in Range.known_keys() else ("sweep", swept)


def _value(written: str, at: At) -> Any:
    if at[-1] in TEXT_KEYS and written != "null" and written[0] not in "\"'":
        return written.encode(errors="replace").decode()
    try:
        document = Document(written, "")
        if document.findings:
            raise ConfigError(*document.findings)
    except ConfigError as error:
        finding = error.diagnostics[0]
        raise ConfigError.of(finding.code, finding.message, help=finding.help) from None
    return document.data


def _sweep_without(at: At, data: Mapping[str, Any]) -> Any:
    """A key that is set has that one value, even where the config sweeps it."""

    def without(keys: Any) -> Any:
        if not isinstance(keys, dict):
            return keys
        return {key: value for key, value in keys.items() if not leads_here(key)}

    def leads_here(key: str) -> bool:
        try:
            return path_of(key, data) == at
        except ConfigError:
            return False

    sweep = data.get("sweep")
    rest = [without(point) for point in sweep] if isinstance(sweep, list) else without(sweep)
    return rest if rest == sweep or any(rest) else None
