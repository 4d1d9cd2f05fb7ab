"""Runs one Job on any engine: branches, noise trajectories, snapshots, every output, and gradients."""

from flowsim.executor.jobs.gradients.gradient import Gradient, has_adjoint, job_gradient
from flowsim.executor.jobs.readers import PROBABILITY_FLOOR
from flowsim.executor.jobs.rendering import render
from flowsim.executor.jobs.results import TRAJECTORIES, JobContext, JobResult, RawOutput, RawValue
from flowsim.executor.jobs.run import run_job

__all__ = [
    "PROBABILITY_FLOOR",
    "TRAJECTORIES",
    "Gradient",
    "JobContext",
    "JobResult",
    "RawOutput",
    "RawValue",
    "has_adjoint",
    "job_gradient",
    "render",
    "run_job",
]
