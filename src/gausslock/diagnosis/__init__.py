"""Find the mistakes in a wrapped generator, and what its missing optional methods cost."""
