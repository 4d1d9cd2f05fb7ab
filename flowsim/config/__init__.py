"""YAML to Experiment."""
