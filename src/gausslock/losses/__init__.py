"""Losses. Each returns one value per object."""
