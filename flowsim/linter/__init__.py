"""Findings about configs, in each output format."""
