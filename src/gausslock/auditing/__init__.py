"""Suites of attacks, the search over them, and the verdict."""
