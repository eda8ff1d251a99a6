"""Near-duplicate detection: a descriptor for each object, and the groups of those that match."""
