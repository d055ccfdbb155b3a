"""Checks Muster's training code on this machine's GPUs, with only PyTorch, nvcc and CMake."""

import argparse
import importlib.util
import json
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

ROOT = Path(__file__).resolve().parents[2]
Steps = list[list[list[list[int]]]]


def say(text: str) -> None:
    print(f"==> {text}", flush=True)


def run(*command: object) -> None:
    if subprocess.run(list(map(str, command)), check=False).returncode != 0:
        sys.exit(f"error: {Path(str(command[0])).name} failed; the cause is above")


def build() -> Path:
    for tool in ("cmake", "nvcc"):
        if not shutil.which(tool):
            sys.exit(f"error: {tool} isn't on PATH; install it")
    if not torch.version.cuda:
        sys.exit("error: this PyTorch is for CPUs only; set PYTHON to one whose PyTorch has CUDA")
    folder = ROOT / "build/gpu-check"
    cards = {torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())}
    say(f"building against PyTorch {torch.__version__}")
    architectures = ";".join(f"{major}.{minor}" for major, minor in sorted(cards)) or "8.0"
    settings = [
        f"-DCMAKE_PREFIX_PATH={torch.utils.cmake_prefix_path}",
        f"-DTORCH_CUDA_ARCH_LIST={architectures}",
    ]
    run("cmake", "-S", ROOT / "tests/device", "-B", folder, "--log-level=ERROR", *settings)
    cores = len(os.sched_getaffinity(0))
    run("cmake", "--build", folder, "--parallel", cores, "--target", "muster-device-check")
    return folder / "bin/muster-device-check"


def check_group(program: Path, devices: list[str]) -> None:
    """The last of several ranks freezes itself, and the others must go on without it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    ranks = [
        subprocess.Popen([program, device, "group", str(rank), str(len(devices)), port])
        for rank, device in enumerate(devices)
    ]
    try:
        if any(rank.wait(timeout=180) != 0 for rank in ranks[:-1] or ranks):
            sys.exit("error: a rank failed; the cause is above")
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()


def random_steps(count: int, full: bool) -> Steps:
    """Of 16 examples, whose lengths are spread evenly up to 512 and 128, or are all that long."""
    draw = random.Random(0)

    def text(most: int) -> list[int]:
        return [draw.randrange(3, 250_000) for _ in range(most if full else draw.randint(8, most))]

    return [[[text(512), text(128)] for _ in range(16)] for _ in range(count)]


def time_muster(program: Path, steps: Steps, folder: Path, *setup: str) -> list[Any]:
    with (folder / "steps.txt").open("w") as file:
        for examples in steps:
            for text in (text for example in examples for text in example):
                print(*text, file=file)
            print(file=file)
    output = subprocess.check_output([program, "0", "steps", folder / "steps.txt", *setup])
    return [json.loads(line) for line in output.splitlines()]


def time_peer(steps: Steps, folder: Path) -> list[Any]:
    sys.path.append(str(ROOT / "bench"))
    importlib.import_module("workloads").write_weights(folder)
    (folder / "steps.json").write_text(json.dumps(steps))
    files = (folder, folder / "steps.json", folder / "peer.jsonl")
    run(sys.executable, ROOT / "bench/train_peer.py", *files, "--device=cuda")
    return [json.loads(line) for line in files[2].read_text().splitlines()]


def describe(name: str, rows: list[Any]) -> float:
    times = sorted(1e3 * row["step_seconds"] for row in rows[3:])
    speed = f"{statistics.median(times):.0f} ms a step ({times[0]:.0f} to {times[-1]:.0f})"
    print(f"{name}: {speed}, at most {rows[-1]['peak_memory_bytes'] / 1e9:.1f} GB", flush=True)
    return float(sum(times))


def compare_bf16(program: Path, folder: Path) -> None:
    card = torch.cuda.get_device_properties(0)
    if card.major < 8 or card.total_memory < 30e9:
        print("skipped: this needs a card with bfloat16 and 30 GB")
        return
    draw = random.Random(0)
    steps = [[[[1], draw.choices(range(32768), k=2047)] for _ in range(4)] for _ in range(9)]
    mixed = describe("bf16-mixed", time_muster(program, steps, folder, "bf16", "llama"))
    pure = describe("bf16", time_muster(program, steps, folder, "pure-bf16", "llama"))
    print(f"The speed of pure bf16 over mixed: {mixed / pure:.2f}×")


def benchmark(program: Path, folder: Path) -> None:
    describe(
        "Muster, every text at full length",
        time_muster(program, random_steps(6, True), folder, "fp32"),
    )
    steps = random_steps(23, full=False)
    ours = describe("Muster", time_muster(program, steps, folder, "fp32"))
    for precision in ["fp16", "bf16"] if torch.cuda.get_device_capability()[0] >= 8 else ["fp16"]:
        describe(f"Muster in {precision}-mixed", time_muster(program, steps, folder, precision))
    if importlib.util.find_spec("transformers") is None:
        print("skipped: the peer needs Transformers")
        return
    print(
        f"Muster's speed in fp32: {describe('Transformers', time_peer(steps, folder)) / ours:.2f}×"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("--build-only", action="store_true")
    parser.add_argument("--cpu", action="store_true", help="run the checks on the CPU and Gloo")
    parser.add_argument("--no-benchmark", action="store_true")
    parser.add_argument("--program", type=Path, help="a muster-device-check that is already built")
    options = parser.parse_args()
    devices = ["cpu"] * 3 if options.cpu else list(map(str, range(torch.cuda.device_count())))
    if not devices and not options.build_only:
        sys.exit("error: PyTorch sees no GPU; check the driver, or pass --build-only or --cpu")
    program: Path = options.program or build()
    if options.build_only:
        return
    say("kernels and training, against the CPU")
    run(program, devices[0], "kernels")
    say(f"collectives with {len(devices)} ranks: sums, layouts, an abort and a new group")
    check_group(program, devices)
    if not options.cpu and not options.no_benchmark:
        say("mT5-small, 16 examples a step")
        with tempfile.TemporaryDirectory() as folder:
            benchmark(program, Path(folder))
            say("a Llama of a billion parameters, 4 documents of 2,048 tokens a step")
            compare_bf16(program, Path(folder))
    say("all checks passed")


if __name__ == "__main__":
    main()
