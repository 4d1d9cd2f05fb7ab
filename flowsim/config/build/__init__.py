"""From a validated config to points: parameters, circuits, noise, outputs and sweeps."""
