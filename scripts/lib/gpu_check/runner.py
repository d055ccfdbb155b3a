"""Finds the programs, and runs each phase apart from the others."""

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
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from .anywhere import check_anywhere
from .building import STAMP, build_device_check, pack
from .cluster import check_cluster
from .device import check_collectives, check_kernels
from .race import race
from .results import Results, now
from .setting import ROOT, Failure, Setting, Skip, say, wheel_libraries

PHASES = {
    "kernels": check_kernels,
    "collectives": check_collectives,
    "cluster": check_cluster,
    "anywhere": check_anywhere,
    "race": race,
}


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
        PHASES[name](setting)
    except (Skip, Failure) as error:
        setting.record(name, "skipped" if isinstance(error, Skip) else "failed", str(error))
    except Exception:
        setting.record(name, "failed", traceback.format_exc())
    os._exit(0)


def run_phase(name: str, seconds: int, setting: Setting, results: Results) -> str:
    def relay(descriptor: int) -> None:
        with os.fdopen(descriptor, errors="replace") as lines:
            for line in lines:
                results.echo(line)

    results.echo(f"==> {name}, for at most {seconds} s")
    phase: dict[str, Any] = {"outcome": "interrupted", "started": now(), "seconds": 0, "checks": []}
    results.update(name, phase)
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
            phase["checks"] = [json.loads(line) for line in found.read_text().splitlines()]
            phase["seconds"] = round(time.monotonic() - start, 1)
            results.update(name, phase)
    if ended != (pid, 0):
        cause = "it crashed" if ended[0] else f"it ran past its limit; try --phase {name}=SECONDS"
        phase["checks"].append({"name": name, "outcome": "failed", "summary": cause})
        results.echo(f"failed: {name}: {cause}")
    outcomes = {check["outcome"] for check in phase["checks"]}
    outcome = next((each for each in ("failed", "passed") if each in outcomes), "skipped")
    results.update(name, {**phase, "outcome": outcome})
    results.echo(f"==> {name} {outcome} in {phase['seconds']} s")
    return outcome


def describe_machine(setting: Setting) -> dict[str, Any]:
    machine: dict[str, Any] = {"pytorch": str(torch.__version__), "gpus": setting.cards}
    if setting.programs:
        devices = setting.output_of([setting.programs / "muster-trainer", "devices"])
        machine |= json.loads(devices)["platform"]
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv"]
        machine["nvidia_smi"] = subprocess.check_output(query, text=True).splitlines()[1:]
    return machine


def run(options: argparse.Namespace) -> None:
    if options.pack:
        return pack(options.pack)
    setting = find_programs(options)
    if options.build_only:
        return None
    machine = describe_machine(setting)
    try:
        results = Results(options.output, machine)
    except (OSError, ValueError) as error:
        raise Failure(
            f"can't keep results in {options.output} ({error}); try another --output"
        ) from None
    outcomes = {
        name: run_phase(name, seconds, setting, results) for name, seconds in options.phase.items()
    }
    say(f"report.txt and results.json are in {options.output}")
    summary = ", ".join(f"{name} {outcome}" for name, outcome in outcomes.items())
    if "failed" in outcomes.values():
        raise Failure(summary)
    if "skipped" not in outcomes.values():
        summary = "all checks passed"
    return say(summary + ("" if setting.cards else ", on the CPU; no GPU was checked"))
