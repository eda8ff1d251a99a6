"""Lock methods. Each has a package, a frozen config and an entry in `registry.py`."""
