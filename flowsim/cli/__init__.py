"""The `flowsim` command: parse, call, print."""

from flowsim.cli.app import main

__all__ = ["main"]
