"""Checks Muster on this machine's GPUs, in ten minutes and with no network."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import torch

from .building import STAMP, build_device_check, pack
from .cluster import check_cluster
from .device import check_collectives, check_kernels
from .race import race
from .setting import ROOT, Failure, Setting, Skip, say, wheel_libraries

# With each one's limit in seconds.
PHASES: dict[str, tuple[Callable[[Setting], None], int]] = {
    "kernels": (check_kernels, 45),
    "collectives": (check_collectives, 60),
    "cluster": (check_cluster, 270),
    "race": (race, 195),
}


def phase_and_limit(text: str) -> tuple[str, int]:
    name, _, seconds = text.lower().partition("=")
    if name not in PHASES or (seconds and not (seconds.isdigit() and int(seconds) > 0)):
        raise argparse.ArgumentTypeError(
            f"give one of {', '.join(PHASES)}, with =SECONDS for another limit; got {text!r}"
        )
    return name, int(seconds or PHASES[name][1])


def parse_options() -> argparse.Namespace:
    limits = ", ".join(f"{name}={seconds}" for name, (_, seconds) in PHASES.items())
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    add = parser.add_argument
    add("--pack", type=Path, metavar="FILE.tar.xz", help="only build an archive to take elsewhere")
    add("--cpu", action="store_true", help="rehearse on the CPU and Gloo")
    add(
        "--phase",
        type=phase_and_limit,
        action="append",
        metavar="NAME[=SECONDS]",
        help=f"run only this; give it once for each. Default: {limits}",
    )
    add("--no-benchmark", action="store_true", help="leave out the race")
    add("--output", type=Path, default=Path("gpu-check-results"), help="default: %(default)s")
    add(
        "--program", type=Path, help="a built muster-device-check, with the four programs beside it"
    )
    add("--build-only", action="store_true", help="only build muster-device-check")
    return parser.parse_args()


def find_programs(options: argparse.Namespace) -> Setting:
    libraries = []
    if options.program:
        program = options.program.absolute()
        if not program.is_file():
            raise Failure(f"there is no {program}; `scripts/build muster-device-check` builds it")
    elif (ROOT / STAMP).exists():
        if (wanted := (ROOT / STAMP).read_text().strip()) != torch.__version__:
            raise Failure(
                f"this archive is for PyTorch {wanted}, and {sys.executable} has "
                f"{torch.__version__}; set PYTHON, or pack again against this version"
            )
        program, libraries = ROOT / "bin/muster-device-check", [ROOT / "lib", *wheel_libraries()]
    else:
        if not (options.cpu or options.build_only or torch.cuda.device_count()):
            raise Failure("PyTorch sees no GPU; check the driver, or pass --build-only or --cpu")
        program, libraries = build_device_check(), wheel_libraries()
    trainer = program.with_name("muster-trainer")
    setting = Setting(
        program, program.parent if trainer.exists() else None, libraries, 1, Path(), 0
    )
    if options.cpu or options.build_only:
        return replace(setting, cards=0)
    cards = torch.cuda.device_count()
    if setting.programs:
        cards = json.loads(setting.output_of([trainer, "devices"])).get("gpus", 0)
    if not cards:
        raise Failure("muster-trainer sees no GPU; check the driver, or pass --cpu")
    return replace(setting, cards=cards)


def start_phase(name: str, setting: Setting, output: int) -> int:
    """In a process group of its own, so that all that it starts can be ended.

    After a fork, CUDA works only if the parent never used it. Counting cards asks NVML instead.
    """
    if pid := os.fork():
        return pid
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)
    try:
        PHASES[name][0](setting)
    except (Skip, Failure) as error:
        setting.record(name, "skipped" if isinstance(error, Skip) else "failed", str(error))
    except Exception:
        setting.record(name, "failed", traceback.format_exc())
    os._exit(0)


def run_phase(name: str, seconds: int, setting: Setting, report: TextIO) -> dict[str, Any]:
    def echo(line: str) -> None:
        for file in (sys.stdout, report):
            print(line.rstrip("\n"), file=file, flush=True)

    def relay(descriptor: int) -> None:
        with os.fdopen(descriptor, errors="replace") as lines:
            for line in lines:
                echo(line)

    echo(f"==> {name}, for at most {seconds} s")
    start = time.monotonic()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        setting = replace(setting, scratch=Path(scratch), deadline=start + seconds)
        (found := setting.scratch / "checks.jsonl").touch()
        reading, writing = os.pipe()
        pid = start_phase(name, setting, writing)
        os.close(writing)
        (relayer := threading.Thread(target=relay, args=[reading], daemon=True)).start()
        try:
            while not (ended := os.waitpid(pid, os.WNOHANG))[0] and setting.seconds_left():
                time.sleep(0.05)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
        relayer.join(3)
        checks = [json.loads(line) for line in found.read_text().splitlines()]
    if ended != (pid, 0):
        cause = "it crashed" if ended[0] else f"it ran past its limit; try --phase {name}=SECONDS"
        checks.append({"name": name, "outcome": "failed", "summary": cause})
        echo(f"failed: {name}: {cause}")
    outcomes = {check["outcome"] for check in checks}
    outcome = next((each for each in ("failed", "passed") if each in outcomes), "skipped")
    seconds_taken = round(time.monotonic() - start, 1)
    echo(f"==> {name} {outcome} in {seconds_taken} s")
    return {"outcome": outcome, "seconds": seconds_taken, "checks": checks}


def describe_machine(setting: Setting) -> dict[str, Any]:
    machine: dict[str, Any] = {"pytorch": str(torch.__version__), "gpus": setting.cards}
    if setting.programs:
        devices = setting.output_of([setting.programs / "muster-trainer", "devices"])
        machine |= json.loads(devices)["platform"]
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv"]
        machine["nvidia_smi"] = subprocess.check_output(query, text=True).splitlines()[1:]
    return machine


def main() -> None:
    options = parse_options()
    if options.pack:
        return pack(options.pack)
    setting = find_programs(options)
    if options.build_only:
        return None
    phases = dict(options.phase or map(phase_and_limit, PHASES))
    if options.no_benchmark:
        phases.pop("race", None)
    results: dict[str, Any] = {"machine": describe_machine(setting), "phases": {}}
    options.output.mkdir(parents=True, exist_ok=True)
    with (options.output / "report.txt").open("w") as report:
        print(json.dumps(results["machine"]), file=report, flush=True)
        for name, seconds in phases.items():
            results["phases"][name] = run_phase(name, seconds, setting, report)
            (options.output / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    say(f"report.txt and results.json are in {options.output}")
    outcomes = {name: phase["outcome"] for name, phase in results["phases"].items()}
    summary = ", ".join(f"{name} {outcome}" for name, outcome in outcomes.items())
    if "failed" in outcomes.values():
        raise Failure(summary)
    return say(summary if "skipped" in outcomes.values() else "all checks passed")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        main()
    except (Failure, OSError) as failure:
        sys.exit(f"error: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
