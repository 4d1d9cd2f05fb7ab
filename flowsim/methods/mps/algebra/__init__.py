"""Batched matrix products and factorisations on each kind of device."""
