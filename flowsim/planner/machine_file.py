"""A machine that is not here: a preset, or one that a small YAML file describes."""

import os
from dataclasses import replace
from pathlib import Path

from flowsim.circuit.io.sources import Sources
from flowsim.codes import Code
from flowsim.config.build.quantities import size
from flowsim.config.build.scope import Scope, Shared
from flowsim.config.findings import Findings, quoted
from flowsim.config.point import Share
from flowsim.config.yaml.layers import Layers
from flowsim.devices.presets import GPU_PRESETS, PRESET_CORES, preset_machine
from flowsim.errors import ConfigError, did_you_mean
from flowsim.records.machine import Gpu, Machine

KEYS = ("name", "cores", "host_memory", "gpu", "gpus", "device_memory")
_MAX_CORES = 1 << 16
_MAX_GPUS = 1 << 10
_UNNAMED_GPU = "a100-80gb"
"""Lends its rates to a GPU of which only the memory is given."""


def described_machine(name_or_path: str) -> Machine:
    """A preset, or what a machine file describes. Raises ConfigError if it is neither."""
    if name_or_path.lower() in GPU_PRESETS:
        return preset_machine(GPU_PRESETS[name_or_path.lower()])
    path = Path(name_or_path)
    if path.suffix or os.path.lexists(path):
        return _read(path)
    advice = f"{did_you_mean(name_or_path.lower(), GPU_PRESETS)} presets: {', '.join(GPU_PRESETS)}".strip()
    raise ConfigError.of(Code.USAGE, f"`{name_or_path}` is neither a machine preset nor a file", help=advice)


def _read(path: Path) -> Machine:
    """Raises ConfigError, with its place, for the first fault."""
    layers = Layers.read(path, Sources())
    if layers.findings:
        raise ConfigError(*layers.findings)
    scope, data = Scope(Shared(layers, Findings())), layers.data
    for key in data:
        if key not in KEYS:
            advice = did_you_mean(key, KEYS) or f"the keys are {quoted(KEYS)}"
            raise scope.error(Code.UNKNOWN_KEY, f"a machine has no key `{key}`", (key,), advice, key=True)
    name, gpus = str(data.get("name", path.stem)), _gpus(scope, path.stem)
    cores = scope.integer(data.get("cores", PRESET_CORES), ("cores",), 1, _MAX_CORES)
    if "host_memory" in data:
        host = _bytes(scope, "host_memory")
        reason = "" if gpus else f"{name} has no GPU"
        return Machine(name, cores, host, host, f"the memory of {name}", gpus, reason, is_here=False)
    if not gpus:
        raise scope.error(
            Code.MISSING_KEY, "a machine needs `host_memory` or a GPU", (), "add `host_memory: 64 GiB`"
        )
    return replace(preset_machine(gpus[0]), name=name, cores=cores, gpus=gpus)


def _gpus(scope: Scope, stem: str) -> tuple[Gpu, ...]:
    data = scope.shared.layers.data
    is_described = "gpu" in data or "device_memory" in data
    count = scope.integer(data.get("gpus", int(is_described)), ("gpus",), 0, _MAX_GPUS)
    if count and not is_described:
        advice = "add `gpu: PRESET` or `device_memory: 40 GiB`"
        raise scope.error(
            Code.MISSING_KEY, "`gpus` does not say which GPU it counts", ("gpus",), advice, key=True
        )
    model = str(data.get("gpu", _UNNAMED_GPU)).lower()
    if model not in GPU_PRESETS:
        advice = f"the presets are {quoted(GPU_PRESETS)}; for another GPU give `device_memory` alone"
        raise scope.error(Code.VALUE, f"`{model}` is not a GPU preset", ("gpu",), advice)
    gpu = GPU_PRESETS[model]
    if "device_memory" in data:
        memory = _bytes(scope, "device_memory")
        gpu = replace(gpu, name=f"the GPU of {stem}", total_bytes=memory, free_bytes=memory)
    return tuple(replace(gpu, index=index) for index in range(count))


def _bytes(scope: Scope, key: str) -> int:
    amount = size(scope, scope.shared.layers.data[key], (key,))
    if isinstance(amount, Share):
        raise scope.error(
            Code.VALUE, f"`{key}` is the memory's whole size, not a share", (key,), "write `64 GiB`"
        )
    return amount
