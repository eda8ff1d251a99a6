"""Lock and attack jobs, their evaluation, their stored results and their workers."""
