"""The RO-Crate description of an archive (Process Run Crate 0.5), with each file's SHA-256.

A crate cannot list its own hash, so it carries a seal: the SHA-256 of its text with the seal set to zeros.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote, unquote

from flowsim.archive.layout import CONFIG, CRATE
from flowsim.archive.provenance import Provenance

_SPECIFICATION = "https://w3id.org/ro/crate/1.1"
_PROFILE = "https://w3id.org/ro/wfrun/process/0.5"
_SHA256_TERM = "https://w3id.org/ro/terms/workflow-run#sha256"
_SEAL = re.compile(rb'(?<="identifier": "seal:sha256:)[0-9a-f]{64}')
_BLANK_SEAL = "0" * 64
_MEDIA_TYPES = {
    ".csv": "text/csv",
    ".json": "application/json",
    ".jsonl": "application/jsonl",
    ".npy": "application/octet-stream",
    ".npz": "application/zip",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
}

Entity = dict[str, Any]


@dataclass(frozen=True)
class Credits:
    """The descriptive keys of a config."""

    name: str
    description: str = ""
    authors: Sequence[str] = ()
    license: str = ""


@dataclass(frozen=True)
class Listing:
    """One file, as the crate states it."""

    sha256: str
    size: int


def crate_text(
    credits: Credits, provenance: Provenance, files: Mapping[str, Listing], is_complete: bool
) -> bytes:
    people = [
        {"@id": f"#author-{number}", "@type": "Person", "name": name}
        for number, name in enumerate(credits.authors, 1)
    ]
    parts = [_file(name, files[name]) for name in sorted(files)]
    action = _action(credits, provenance, sorted(files), is_complete)
    version = provenance.attempts[-1].environment.versions["flowsim"]
    graph = [
        {
            "@id": CRATE,
            "@type": "CreativeWork",
            "identifier": f"seal:sha256:{_BLANK_SEAL}",
            "about": {"@id": "./"},
            "conformsTo": {"@id": _SPECIFICATION},
        },
        _root(credits, action, parts, people),
        {"@id": _PROFILE, "@type": "CreativeWork", "name": "Process Run Crate", "version": "0.5"},
        {"@id": "#flowsim", "@type": "SoftwareApplication", "name": "flowsim", "softwareVersion": version},
        action,
        *people,
        *parts,
    ]
    document = {"@context": [f"{_SPECIFICATION}/context", {"sha256": _SHA256_TERM}], "@graph": graph}
    return sealed(json.dumps(document, indent=1).encode() + b"\n")


def sealed(text: bytes) -> bytes:
    """The crate's text with its seal made right."""
    blank = _SEAL.sub(_BLANK_SEAL.encode(), text, count=1)
    return _SEAL.sub(hashlib.sha256(blank).hexdigest().encode(), blank, count=1)


def seal_holds(text: bytes) -> bool:
    return _SEAL.search(text) is not None and sealed(text) == text


def listed_hashes(text: bytes) -> dict[str, str]:
    """Each file's name and SHA-256. Raises ValueError if the text is no crate."""
    try:
        graph = json.loads(text)["@graph"]
        return {unquote(item["@id"]): str(item["sha256"]) for item in graph if item.get("@type") == "File"}
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError("it does not list files and their hashes") from error


def _root(credits: Credits, action: Entity, parts: list[Entity], people: Sequence[Entity]) -> Entity:
    return {
        "@id": "./",
        "@type": "Dataset",
        "name": credits.name,
        "description": credits.description or "A quantum-circuit experiment, simulated by flowsim.",
        "datePublished": action["endTime"],
        "license": credits.license or "No licence was stated.",
        "conformsTo": {"@id": _PROFILE},
        "mentions": {"@id": action["@id"]},
        "hasPart": [{"@id": part["@id"]} for part in parts],
        **({"author": [{"@id": person["@id"]} for person in people]} if people else {}),
    }


def _action(credits: Credits, provenance: Provenance, names: list[str], is_complete: bool) -> Entity:
    read = {CONFIG, *provenance.sources}
    last = provenance.attempts[-1]
    return {
        "@id": f"#run-{provenance.experiment}",
        "@type": "CreateAction",
        "name": f"Run of {credits.name}",
        "description": f"flowsim run {CONFIG}",
        "instrument": {"@id": "#flowsim"},
        "object": [{"@id": quote(name)} for name in names if name in read],
        "result": [{"@id": quote(name)} for name in names if name not in read],
        "startTime": provenance.attempts[0].started,
        "endTime": last.ended or last.started,
        "actionStatus": f"http://schema.org/{'Completed' if is_complete else 'Failed'}ActionStatus",
    }


def _file(name: str, listing: Listing) -> Entity:
    path = PurePosixPath(name)
    return {
        "@id": quote(name),
        "@type": "File",
        "name": path.name,
        "encodingFormat": _MEDIA_TYPES.get(path.suffix, "text/plain"),
        "contentSize": str(listing.size),
        "sha256": listing.sha256,
    }
