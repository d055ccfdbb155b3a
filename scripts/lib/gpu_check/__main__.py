"""Checks Muster on this machine's GPUs, in ten minutes and with no network.

It runs with the PyTorch of $PYTHON, or of python3.
"""

import argparse
import signal
import sys
from pathlib import Path

from .setting import Failure, torch_folder

SECONDS = {"kernels": 45, "collectives": 60, "cluster": 210, "anywhere": 90, "race": 195}


def phase_and_limit(text: str) -> tuple[str, int]:
    name, _, seconds = text.lower().partition("=")
    if name not in SECONDS:
        raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(SECONDS)}")
    if seconds and not (seconds.isdecimal() and int(seconds) > 0):
        raise argparse.ArgumentTypeError(f"a limit is 1 or more whole seconds; got {seconds!r}")
    return name, int(seconds or SECONDS[name])


def parse_options() -> argparse.Namespace:
    limits = ", ".join(f"{name}={seconds}" for name, seconds in SECONDS.items())
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    add = parser.add_argument
    add("--pack", type=Path, metavar="FILE.tar.xz", help="only build an archive to take elsewhere")
    add("--cpu", action="store_true", help="rehearse on the CPU and Gloo")
    add(
        "--phase",
        type=phase_and_limit,
        action="append",
        metavar="NAME[=SECONDS]",
        help=f"run only the phases so named. Default: {limits}",
    )
    add("--no-benchmark", action="store_true", help="leave out the phase `race`")
    add("--output", type=Path, default=Path("gpu-check-results"), help="default: %(default)s")
    add(
        "--program", type=Path, help="a built muster-device-check, with the four programs beside it"
    )
    add("--build-only", action="store_true", help="only build muster-device-check")
    options = parser.parse_args()
    options.phase = dict(options.phase or SECONDS)
    if options.no_benchmark:
        options.phase.pop("race", None)
    if not options.phase:
        parser.error("--no-benchmark leaves out `race`, the only phase that was asked for")
    return options


def main() -> None:
    options = parse_options()
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        torch_folder()
        # Only now, so that --help needs no PyTorch.
        from .runner import run

        run(options)
    except (Failure, OSError) as failure:
        sys.exit(f"error: {failure}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
