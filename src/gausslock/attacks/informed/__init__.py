"""Edits, hooks and losses of an attacker who inspects the weights and activations."""
