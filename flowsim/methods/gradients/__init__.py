"""Derivatives by parameters: the chain rule, the generators of gates, and parameter shifts."""
