"""The `gausslock` command. Only the chosen subcommand is imported."""

import argparse
import errno
import json
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import gausslock
from gausslock.errors import GaussLockError, InputError

COMMANDS = {
    "demo": "lock and audit the bundled model, with no download or GPU",
    "lock": "make a model fail on chosen categories, and resist fine-tuning on them",
    "audit": "attack a locked model, and report how long the lock holds",
    "export-release": "write the locked weights and a model card, ready for `hf upload`",
    "compare-audits": "put several audits in one table and one figure",
    "check-generator": "find the mistakes in a wrapper of your own generator",
    "prepare": "render meshes into posed views",
    "download": "fetch a category of Google Scanned Objects or Objaverse",
    "finetune": "fine-tune a model, with LoRA or in full",
    "train": "train an LGM, Splatter Image or transformer from random weights",
    "evaluate": "score a model on novel views with PSNR, SSIM and LPIPS",
    "generate": "turn images or a mesh into a PLY file of 3D Gaussians",
    "reproduce": "run the experiments of Zhang et al. (arXiv 2604.09688)",
}
# Under `accelerate launch` these shard each batch, and only rank 0 prints.
DISTRIBUTED_COMMANDS = ("train", "finetune", "lock")
JSON_COMMANDS = ("evaluate",)
INTERRUPTED_STATUS = 130
DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
MAX_PROCESSES = 64


def main(argv: Sequence[str] | None = None) -> int:
    name, arguments, process_count = _select_command(sys.argv[1:] if argv is None else list(argv))
    # By default OpenMP's idle threads spin for milliseconds. That made training twenty times
    # slower as soon as another program needed one of the cores.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    from gausslock.progress import console, escape_lines

    try:
        if process_count > 1:
            from gausslock.cli.launcher import launch_processes

            return launch_processes(process_count, [name, *arguments])
        from gausslock.cli.parsing import run_command
        from gausslock.pools import is_distributed_launch

        if is_distributed_launch() and name not in DISTRIBUTED_COMMANDS:
            raise InputError(
                f"Only {', '.join(DISTRIBUTED_COMMANDS)} run under `accelerate launch`."
            )
        console.quiet = is_distributed_launch() and os.environ["RANK"] != "0"
        epilog = "With --json, the result is printed as JSON." if name in JSON_COMMANDS else ""
        prints_json = bool(epilog) and "--json" in arguments
        arguments = [word for word in arguments if not (prints_json and word == "--json")]
        result = run_command(get_workflow(name), arguments, epilog)
    except GaussLockError as error:
        if hasattr(error, "result"):
            print(escape_lines(error.result.summary()), flush=True)
        print(escape_lines(f"gausslock {name}: {error}"), file=sys.stderr)
        return error.exit_status
    except OSError as error:  # Libraries also write files, such as compiled kernels.
        if error.errno not in DISK_FULL_ERRORS:
            raise
        message = f"gausslock {name}: {error}. Free some space, then run the same command again."
        print(escape_lines(message), file=sys.stderr)
        return GaussLockError.exit_status
    except KeyboardInterrupt:
        print(f"gausslock {name}: interrupted.", file=sys.stderr)
        return INTERRUPTED_STATUS
    if not console.quiet:
        print(
            json.dumps(asdict(result), indent=1) if prints_json else escape_lines(result.summary())
        )
    return 0


def get_workflow(command: str) -> Callable[..., Any]:
    workflow: Callable[..., Any] = getattr(gausslock, command.replace("-", "_"))
    return workflow


def _select_command(argv: list[str]) -> tuple[str, list[str], int]:
    parser = argparse.ArgumentParser(
        prog="gausslock",
        description="Lock a 3D Gaussian generator against fine-tuning, and audit the lock.",
        epilog="`gausslock COMMAND --help` lists a command's options.",
    )
    if argv[:1] == ["--version"]:
        from importlib.metadata import version

        parser.add_argument("--version", action="version", version=version("gausslock"))
    parser.add_argument(
        "--processes",
        type=int,
        default=1,
        metavar="N",
        help=f"share each batch of {', '.join(DISTRIBUTED_COMMANDS)} between N processes or GPUs",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    end = next((index + 1 for index, word in enumerate(argv) if word in COMMANDS), len(argv))
    options = parser.parse_args(argv[:end] or ["--help"])
    if not 1 <= options.processes <= MAX_PROCESSES:
        parser.error(f"--processes is {options.processes}; it must be from 1 to {MAX_PROCESSES}.")
    if options.processes > 1 and options.command not in DISTRIBUTED_COMMANDS:
        parser.error(f"--processes is only for {', '.join(DISTRIBUTED_COMMANDS)}.")
    return options.command, argv[end:], options.processes
