"""Attacks on a locked model. `catalogue.py` lists them by tier."""
