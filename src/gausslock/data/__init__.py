"""From objects to posed views."""
