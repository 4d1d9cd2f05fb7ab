"""Turns a point, a budget and a machine into a plan. Touches no device."""
