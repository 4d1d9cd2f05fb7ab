"""Linting 200 configs, from command to exit: python -m benchmarks.lint

Each starter template is written with other seeds, and one config in ten gets a fault that must be found.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from importlib import resources
from pathlib import Path

from flowsim.cli.init import TEMPLATES

CONFIGS = 200
TARGET_SECONDS = 5
VERSION_2 = (
    'OPENQASM 2.0;\ninclude "qelib1.inc";\nqreg q[8];\n' + "h q;\ncx q[0], q[7];\nrz(0.1) q[3];\n" * 50
)


def write_configs(folder: Path) -> int:
    """Returns how many have a fault."""
    templates = resources.files("flowsim.cli.templates")
    texts = [(templates / f"{name}.yaml").read_text() for name in TEMPLATES] + ["circuit: {qasm: old.qasm}\n"]
    for number in range(CONFIGS):
        own = folder / f"{number:03}"
        own.mkdir()
        fault = "" if number % 10 else "precison: single\n"
        text = re.sub(r"(?m)^seed: .*\n", "", texts[number % len(texts)])
        (own / "config.yaml").write_text(f"{text}seed: {number}\n{fault}")
        (own / "qasm.qasm").write_text((templates / "qasm.qasm").read_text())
        (own / "old.qasm").write_text(VERSION_2)
    return len(range(0, CONFIGS, 10))


def main() -> int:
    print("| Configs | Options | Faults found | Seconds | Target |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        faults = write_configs(Path(folder))
        for options in ([], ["--machine", "h100"]):
            command = [sys.executable, "-m", "flowsim", "lint", folder, "--format", "json", *options]
            started = time.perf_counter()
            output = subprocess.run(command, capture_output=True, check=False).stdout
            seconds, report = time.perf_counter() - started, json.loads(output)
            row = [len(report["configs"]), " ".join(options), f"{report['errors']} of {faults}"]
            print(f"| {' | '.join(map(str, row))} | {seconds:.2f} | {TARGET_SECONDS} |")
            if (len(report["configs"]), report["errors"]) != (CONFIGS, faults):
                return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
