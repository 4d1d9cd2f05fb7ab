"""Quantum-circuit experiments from a YAML file.

The names in `__all__` are the Python API. Importing the package loads none of the simulator.
"""

from flowsim.api import FlowsimWarning, evaluate, lint, load, open_archive, plan, run
from flowsim.errors import BudgetError, CheckError, ConfigError, FlowsimError, RunError
from flowsim.version import VERSION as __version__

__all__ = [
    "BudgetError",
    "CheckError",
    "ConfigError",
    "FlowsimError",
    "FlowsimWarning",
    "RunError",
    "__version__",
    "evaluate",
    "lint",
    "load",
    "open_archive",
    "plan",
    "run",
]
