"""The shape of a config: its models, its keys and its JSON Schema."""
