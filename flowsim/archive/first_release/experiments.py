"""The experiment of such an archive, stated so that today's flowsim reads it as that release did."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flowsim.archive.first_release import RELEASE
from flowsim.archive.first_release.tables import plain_edges, plain_paulis
from flowsim.circuit.io.pauli_sums import are_equal
from flowsim.circuit.io.sources import Sources
from flowsim.circuit.operations import Channel, Gate, walk
from flowsim.config.bundle import INPUTS, digest_of
from flowsim.config.experiment import Experiment
from flowsim.config.yaml.data import to_yaml
from flowsim.config.yaml.document import Document
from flowsim.outputs.expectation import Expectation

_DEFAULT_ITERATIONS = 200
_ADDED = {"inside": False, "optional": True, "u_phase": "qiskit"}
"""The keys that it lacked, each with the value that it took for granted."""
_ABSOLUTE_INCLUDE = re.compile(r"""include\s*["'](/[^"'\n]*)["']""")


def digest_then(experiment: Experiment) -> str:
    """The digest that the release gave this experiment."""

    def then(value: Any, key: str) -> Any:
        if isinstance(value, list):
            return [then(item, key) for item in value]
        if not isinstance(value, dict) or key in ("gates", "parameters", "outputs"):
            return value
        kept = {name: then(item, name) for name, item in value.items() if (name, item) not in _ADDED.items()}
        return {"max_iterations": _DEFAULT_ITERATIONS} | kept if key in ("minimize", "maximize") else kept

    return digest_of(then(experiment.identity, ""), RELEASE)


def restate(config: Path) -> None:
    """Rewrite a copy of an archive's config and inputs."""
    folder, sources = config.parent, Sources(config.parent)
    data = Document(sources.text(config), str(config)).data
    parameters = [
        *data.get("parameters", ()),
        *(key for key in data.get("sweep") or () if isinstance(key, str)),
    ]

    def rewrite(name: str, key: str) -> None:
        # `Sources` confines the name to the folder, and keeps each text as it was first read.
        text = sources.text(folder / name)
        text = plain_edges(text) if key == "edges" else plain_paulis(text, parameters)
        (folder / name).write_text(text, encoding="utf-8")

    def restated(value: Any, key: str) -> Any:
        key = key.rpartition(".")[2]
        if isinstance(value, list):
            return value if key == "gates" else [restated(item, key) for item in value]
        if isinstance(value, str) and key in ("edges", "file") and value.startswith(f"{INPUTS}/"):
            rewrite(value, key)
        if isinstance(value, str) and key == "expectation" and re.search(r"\n\s*\S|[0-9.][ijJ]\b", value):
            return plain_paulis(value, parameters)
        if not isinstance(value, dict):
            return value
        new = {name: restated(item, name) for name, item in value.items()}
        if key == "noise" or (key.isdigit() and new.keys() & {"after", "readout"}):
            new |= {"qubits": sorted(new["qubits"], key=str)} if isinstance(new.get("qubits"), list) else {}
            new |= {"optional": True, "inside": False} if "after" in new else {"optional": True}
        return new | {"u_phase": "qiskit"} if "qasm" in new and key == "circuit" else new

    config.write_text(to_yaml(restated(data, "")), encoding="utf-8")
    for path in _programs(folder / INPUTS):
        path.write_text(_restated_program(sources.text(path), path, folder / INPUTS), encoding="utf-8")


def _programs(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        is_text = path.is_file() and path.suffix not in (".npy", ".npz", ".json")
        if is_text and re.search(rb"\b(?:include|floor|ceiling)\b", path.read_bytes()):
            yield path


def _restated_program(text: str, path: Path, inputs: Path) -> str:
    """Absolute includes lead to their copies, and `floor` and `ceiling` give integers."""

    def relative(include: re.Match[str]) -> str:
        parts = Path(os.path.normpath(include[1])).parts[1:]
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        files = [file for file in sorted(inputs.rglob("*")) if file.is_file()]
        copies = (file for ending in endings for file in files if file.as_posix().endswith(f"/{ending}"))
        return (
            f'include "{os.path.relpath(copy, path.parent)}"' if (copy := next(copies, None)) else include[0]
        )

    text = _ABSOLUTE_INCLUDE.sub(relative, text)
    for call in reversed(list(re.finditer(r"\b(?:floor|ceiling)\s*\(", text))):
        depth, end = 1, call.end()
        while depth and end < len(text):
            depth, end = depth + (text[end] == "(") - (text[end] == ")"), end + 1
        text = f"{text[: call.start()]}int({text[call.start() : end]}){text[end:]}"
    return text


def mean_the_same(then: Experiment, now: Experiment) -> bool:
    """Whether two readings of one config give the same circuits and observables."""
    pairs = {
        (id(old.outputs), id(new.outputs)): (old, new)
        for old, new in zip(then.points, now.points, strict=False)
    }
    return [point.stream for point in then.points] == [point.stream for point in now.points] and all(
        all(map(are_equal, request.observables, other.observables))
        for old, new in pairs.values()
        for request, other in zip(old.outputs.values(), new.outputs.values(), strict=False)
        if isinstance(request, Expectation) and isinstance(other, Expectation)
    )


def gains_noise(experiment: Experiment) -> bool:
    """Whether noise follows a gate with `controls`, which that release passed over."""
    for circuit in {point.circuit for point in experiment.points.distinct}:
        before = None
        for operation in walk(circuit.operations):
            if (
                isinstance(operation, Channel)
                and isinstance(before, Gate)
                and before.support != before.qubits
            ):
                return True
            before = operation
    return False
