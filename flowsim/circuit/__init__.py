"""Gates, circuits, observables, and the readers that make them."""
