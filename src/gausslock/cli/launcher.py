"""`gausslock --processes N`: start data-parallel processes on this machine.

`accelerate launch` and torchrun exit with status 1 whenever a process fails. This launcher exits
with the status of the first process that fails.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack

import loky

POLL_INTERVAL_SECONDS = 0.1
LOOPBACK_ADDRESS = "127.0.0.1"


def launch_processes(process_count: int, arguments: Sequence[str]) -> int:
    """Run `gausslock ARGUMENTS` once per rank, and return the exit status."""
    with socket.create_server((LOOPBACK_ADDRESS, 0)) as server:
        port = server.getsockname()[1]
    environment = {
        "OMP_NUM_THREADS": str(max(loky.cpu_count() // process_count, 1)),
        **os.environ,
        "MASTER_ADDR": LOOPBACK_ADDRESS,
        "MASTER_PORT": str(port),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(process_count)),
    }
    with ExitStack() as stack:
        handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        stack.callback(signal.signal, signal.SIGTERM, handler)
        processes = []
        for rank in range(process_count):
            ranks = dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
            command = [sys.executable, "-m", "gausslock", *arguments]
            processes.append(
                stack.enter_context(subprocess.Popen(command, env=environment | ranks))
            )
            # The other ranks would wait indefinitely for one that has failed.
            stack.callback(processes[-1].terminate)
        while True:
            statuses = [process.poll() for process in processes]
            if failure := next(filter(None, statuses), None):
                return failure if failure > 0 else 128 - failure
            if None not in statuses:
                return 0
            time.sleep(POLL_INTERVAL_SECONDS)
