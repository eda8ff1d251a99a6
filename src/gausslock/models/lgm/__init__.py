"""LGM (Tang et al., 2024): maps four views to one Gaussian per grid cell of each view."""
