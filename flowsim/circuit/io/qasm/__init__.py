"""OpenQASM 2 and 3. A file is parsed once, and bound to parameters as often as a sweep needs."""

import re
from pathlib import Path

from flowsim.circuit.io.qasm.program import Binding, Program
from flowsim.circuit.io.qasm.source import Source
from flowsim.circuit.io.sources import Sources
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place

__all__ = ["Binding", "Program", "parse_qasm"]

_ONLY_IN_VERSION_3 = re.compile(r"\b(?:qubit|bit|input|def|for|while|gphase)\b|@|\$\d|=\s*measure")


def parse_qasm(path: Path, sources: Sources, named_at: Place | None = None) -> Program:
    """Read a file and its includes. Raises ConfigError with the place of the first fault."""
    source = Source(path, sources, named_at)
    if _is_version_2(source):
        from flowsim.circuit.io.qasm.version2 import Program2

        return Program2(source)
    from flowsim.circuit.io.qasm.version3 import Program3

    return Program3(source)


def _is_version_2(source: Source) -> bool:
    """Either version may leave out its first line."""
    if source.version is not None:
        return source.version == 2
    if not source.text.strip():
        place = source.place(0)
        raise ConfigError.of(Code.QASM, "the file holds no OpenQASM statement", place, "name another file")
    if "stdgates.inc" in source.libraries or _ONLY_IN_VERSION_3.search(source.text):
        return False
    return "qreg" in source.text
