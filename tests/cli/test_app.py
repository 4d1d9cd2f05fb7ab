import os
import subprocess
import sys

import pytest

from flowsim.cli.app import COMMANDS
from flowsim.version import VERSION
from tests.commands import BELL, archive_of, flowsim


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    assert f"  {command} " in flowsim("--help", expect=0).out
    assert f"flowsim {command}" in flowsim(command, "--help", expect=0).out


def test_the_version():
    assert flowsim("--version", expect=0).out == f"flowsim {VERSION}\n"


@pytest.mark.parametrize("arguments", [[], ["rnu"], ["run"], ["diff", "a"], ["show", "a", "--csv", "--json"]])
def test_bad_usage_exits_2(arguments):
    ran = flowsim(*arguments, expect=2)
    assert "help" in ran.out + ran.err


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from flowsim.cli import main; main(['--help']);"
        "assert not {'numpy', 'pydantic', 'yaml', 'rich', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_terminal_without_unicode_gets_plain_bars_and_a_closed_pipe_no_traceback(tmp_path):
    command = [sys.executable, "-m", "flowsim", "show", archive_of(tmp_path, BELL)]
    shown = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert b"######" in shown.stdout
    reading, writing = os.pipe()
    os.close(reading)
    assert subprocess.run([*command, "--csv"], stdout=writing, stderr=subprocess.PIPE).stderr == b""
    os.close(writing)
