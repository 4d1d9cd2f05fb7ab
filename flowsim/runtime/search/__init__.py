"""Searches for an optimum. They know the objective only as functions, and the archive only as a Trace."""
