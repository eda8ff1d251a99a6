"""Where jobs run: in this process, in local worker processes, or on a Ray cluster."""
