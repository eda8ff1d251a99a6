"""Mesh files as assets: the formats of `mesh_file.FORMATS`, and zips that hold one mesh."""

from gausslock.readers.meshes.mesh_file import MESH_SUFFIXES, create_mesh_asset

__all__ = ["MESH_SUFFIXES", "create_mesh_asset"]
