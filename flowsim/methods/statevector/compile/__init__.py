"""From gates to passes over tiles, for either device."""
