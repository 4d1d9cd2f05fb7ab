"""Finds what would stop or spoil a run, without running it and whatever machine this is."""

from flowsim.linter.checks import Report, lint, lint_paths

__all__ = ["Report", "lint", "lint_paths"]
