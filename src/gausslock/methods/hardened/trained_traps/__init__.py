"""The lock for a generator that cannot carry the gate: traps that are trained into it."""
