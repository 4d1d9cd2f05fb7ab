"""The ways to simulate. Each is one folder, and one row of `registry.py`."""
