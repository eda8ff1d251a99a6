"""The paper's experiments, as a declared grid over the lock and attack code."""
