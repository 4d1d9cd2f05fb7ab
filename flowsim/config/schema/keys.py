"""The dotted keys of `sweep` and `--set`."""

import re
from collections.abc import Mapping
from typing import Any

from flowsim.circuit.formula import CONSTANTS, FUNCTION_NAMES, NAME, brief
from flowsim.codes import Code
from flowsim.config.schema.models import Range
from flowsim.config.schema.root import Config
from flowsim.config.schema.validation import HOMES, unknown_key_help
from flowsim.config.yaml.data import depth_within, dotted, texts_in
from flowsim.config.yaml.document import MAX_YAML_DEPTH, TEXT_KEYS, At, Document
from flowsim.config.yaml.layers import Layers
from flowsim.errors import ConfigError, Place, did_you_mean

_INDEX = re.compile(r"[\[(]([0-9]+)[\])]")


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
    if steps[0] not in Config.known_keys() or (is_bare and steps[0] in parameters_of(data)):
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
    at = _path_in_sweep(key, layers.data) or path_of(key, layers.data)
    value = _value(written, at)
    undeclared = is_undeclared(key, at, value, layers.data)
    _stop_sweeping(layers, at)
    layers.override(at, value, option)
    return str(at[1]) if undeclared else None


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


def _stop_sweeping(layers: Layers, at: At) -> None:
    """A key that is set has that one value, even where the config sweeps it."""

    def without(keys: Any) -> Any:
        if not isinstance(keys, dict):
            return keys
        return {key: value for key, value in keys.items() if not leads_here(key)}

    def leads_here(key: str) -> bool:
        try:
            return path_of(key, layers.data) == at
        except ConfigError:
            return False

    sweep = layers.data.get("sweep")
    if sweep:
        rest = [without(point) for point in sweep] if isinstance(sweep, list) else without(sweep)
        if rest != sweep:
            layers.data = layers.data | {"sweep": rest if any(rest) else None}
