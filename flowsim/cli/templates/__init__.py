"""Starter configs. A template is NAME.yaml, with any other files of the same stem."""
