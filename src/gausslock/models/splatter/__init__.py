"""Splatter Image: maps one view to one Gaussian per pixel."""
