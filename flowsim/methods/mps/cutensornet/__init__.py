"""The MPS with cuTensorNet's gate split. All else is the native engine's."""
