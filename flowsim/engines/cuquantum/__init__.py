"""Engines on NVIDIA's cuQuantum libraries."""
