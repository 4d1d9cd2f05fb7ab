"""Evaluates planned points at given values. It writes no file but a saved state."""
