"""Gaussians, cameras, meshes and views: the types that every layer shares."""
