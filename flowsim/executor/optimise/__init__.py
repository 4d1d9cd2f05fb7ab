"""Minimises or maximises a number over some parameters, with SciPy's optimisers."""

from flowsim.executor.optimise.search import Optimum, optimise

__all__ = ["Optimum", "optimise"]
