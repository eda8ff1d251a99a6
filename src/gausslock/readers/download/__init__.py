"""Fetch objects from the public hosts of Google Scanned Objects and Objaverse."""
