"""Gate circuits and their parts, which do not depend on one generator family."""
