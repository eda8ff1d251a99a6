"""Attacks that only run the model: they change its input and edit its output."""
