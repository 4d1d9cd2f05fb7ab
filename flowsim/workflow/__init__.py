"""Runs planned points: branches, trajectories, the optimiser and checks."""
