"""The optimisation loop, its losses and the metrics."""
