"""Run flowsim's commands through the front door, and a few small configs to run."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from flowsim.archive.crate import listed_hashes, sealed
from flowsim.archive.files import FolderFiles
from flowsim.cli import main

BELL = """\
device: cpu
circuit: {qubits: 2, gates: [{h: 0}, {cx: [0, 1]}]}
outputs:
  zz: {expectation: Z0 Z1}
  shots: {counts: 1000}
"""

SWEEP = """\
device: cpu
parameters: {theta: 0.1}
circuit:
  qubits: 3
  edges: line.edges
  gates: [{ry: 0, params: theta}, {cx: edges}]
outputs:
  z: {expectation: Z2}
  shots: {counts: 200}
  psi: {state: true}
sweep:
  theta: {from: 0.2, to: 1.2, points: 6}
expect:
  z: {value: cos(theta), atol: 1e-12}
"""

SEARCH = """\
device: cpu
parameters: {a: 0.3, b: 0.2}
circuit: {qubits: 2, gates: [{ry: 0, params: a}, {ry: 1, params: b}, {cx: [0, 1]}]}
outputs:
  energy: {expectation: Z0 + 0.5 X1 + 0.3 Z1}
minimize: {output: energy, over: [a, b], optimizer: nelder-mead}
"""


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def flowsim(*arguments, expect=None):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        code = main([str(argument) for argument in arguments])
    ran = Ran(code, out.getvalue(), err.getvalue())
    assert expect is None or ran.code == expect, ran
    assert "Traceback" not in ran.err and "unexpected" not in ran.err, ran.err
    return ran


def write_config(folder, text, name="experiment.yaml"):
    folder.mkdir(parents=True, exist_ok=True)
    if "line.edges" in text:
        (folder / "line.edges").write_text("0 1\n1 2\n")
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def archive_of(folder, text, *options, name="archive", expect=0):
    """Run a config that lies in `folder/source`, and return its archive's path."""
    flowsim("run", write_config(folder / "source", text), "--out", folder / name, *options, expect=expect)
    return folder / name


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def findings(archive):
    """What a run found, without its times and memory: the outputs, and the bytes of arrays and traces."""
    results = json.loads((archive / "results.json").read_text())
    points = [(point["settings"], point["outputs"], point.get("optimum")) for point in results["points"]]
    files = {
        name: text for name, text in contents(archive).items() if name.startswith(("arrays/", "traces/"))
    }
    return results["status"], points, files


def forge(archive, name, change):
    """Change a file's text and mend the crate to match, as the author of an archive could."""
    crate = archive / "ro-crate-metadata.json"
    old = listed_hashes(crate.read_bytes())[name]
    (archive / name).write_text(change((archive / name).read_text()))
    crate.write_bytes(
        sealed(crate.read_bytes().replace(old.encode(), FolderFiles(archive).sha256(name).encode()))
    )
