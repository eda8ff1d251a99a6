"""Rasterizers for Gaussians and meshes."""
