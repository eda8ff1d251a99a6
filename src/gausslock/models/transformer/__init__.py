"""A GS-LRM-style transformer: maps patches of posed views to one Gaussian per pixel."""
