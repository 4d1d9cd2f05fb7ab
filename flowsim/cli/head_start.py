"""Starts NVIDIA's driver while Python is still loading flowsim and reading the config."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from flowsim.devices.driver import start_context

_DEVICE = re.compile(r"""^device(?::\s+|=)["']?(\w+)(?::(\d+))?""", re.MULTILINE)
_PEEKED_BYTES = 1 << 16


def start_stated_gpu(config: Path, overrides: Sequence[str]) -> None:
    """Only a hint is read here: the run is the same if it is missed, and a little slower."""
    text = ""
    with suppress(OSError):
        if config.is_file():
            with config.open(encoding="utf-8", errors="replace") as file:
                text = file.read(_PEEKED_BYTES)
    device, index = [("", ""), *_DEVICE.findall("\n".join([text, *overrides]))][-1]
    if device == "gpu":
        start_context(int(index[:4] or 0))
