"""Derivatives of a job's expectations by its parameters."""
