"""Knows a point by its content, so that a run can take it over from another."""

from collections.abc import Container, Mapping
from hashlib import blake2b
from typing import Any

from flowsim.config.build.scope import Setting
from flowsim.config.build.sweep import Sweep
from flowsim.config.bundle import Inputs, digest_of
from flowsim.config.points import Points
from flowsim.config.yaml.data import replaced

KEY_BYTES = 16
_EXACT_INTEGERS = 1 << 53


def family_of(identity: Mapping[str, Any], used: Container[str]) -> str:
    """Of all that the points share. A parameter that nothing uses does not count."""
    parameters = {name: value for name, value in identity.get("parameters", {}).items() if name in used}
    return digest_of({**identity, "sweep": {}, "parameters": parameters})


def point_keys(family: str, sweep: Sweep, points: Points, inputs: Inputs) -> bytes:
    """A warm start's key covers that of the point before it. Files count by their contents."""
    contents = {name: [file.sha256 for file in files] for name, files in inputs.named.values()}

    def text(setting: Setting) -> str:
        value = setting.value
        if setting.files:
            value = replaced(value, {inner: contents[name] for inner, name in setting.files.items()})
        elif type(value) is int and abs(value) < _EXACT_INTEGERS:
            value = float(value)
        return f"{setting.at}{value!r}"

    keys = bytearray()
    for index, settings in enumerate(sweep.points):
        own = repr(sorted([text(setting) for setting in settings if setting.at]))
        previous = points.like(index).previous
        before = b"" if previous is None else keys[previous * KEY_BYTES : (previous + 1) * KEY_BYTES]
        keys += blake2b(
            (family + own).encode(errors="backslashreplace") + before, digest_size=KEY_BYTES
        ).digest()
    return bytes(keys)
