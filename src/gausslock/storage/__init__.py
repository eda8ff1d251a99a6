"""Atomic files, caches and run records."""
