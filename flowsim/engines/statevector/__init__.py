"""The tiled state-vector engine."""
