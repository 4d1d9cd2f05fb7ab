"""YAML with line numbers, and the layers that `extends` merges."""
