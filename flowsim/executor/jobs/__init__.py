"""Runs one Job on any engine: branches, noise trajectories, snapshots and every kind of output."""

from flowsim.executor.jobs.rendering import render
from flowsim.executor.jobs.results import TRAJECTORIES, JobContext, JobResult, RawOutput, RawValue

__all__ = ["TRAJECTORIES", "JobContext", "JobResult", "RawOutput", "RawValue", "render"]
