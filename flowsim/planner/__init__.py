"""Turns a point, a budget and a machine into a plan. Touches no device."""

from flowsim.planner.experiment import PlannedPoint, plan_experiment, plan_findings

__all__ = ["PlannedPoint", "plan_experiment", "plan_findings"]
