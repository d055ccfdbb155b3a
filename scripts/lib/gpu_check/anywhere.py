"""`train.reproducible: anywhere` relies on cuBLAS giving equal bits for equal shapes and alignment.

NVIDIA doesn't promise that, and tiny products may all take one kernel, so this has real sizes.
"""

import json
import random
import statistics
import subprocess
from dataclasses import replace
from pathlib import Path

import torch

from .jobs import SPECIAL_PIECES, write_files
from .race import SHAPES, Shape
from .setting import Failure, Setting, Skip, free_port

STEPS = 12
LAYOUTS = [(2, "none"), (3, "vocabulary")]


def write_job(folder: Path, shape: Shape, source: int, target: int) -> Path:
    """Each word is a token. A step has 16 examples, of up to those lengths."""
    words = [f"w{number}" for number in range(shape.vocabulary - len(SPECIAL_PIECES))]
    pieces = [*SPECIAL_PIECES, *(f"▁{word}" for word in words)]
    draw = random.Random(0)

    def text(most: int) -> str:
        return " ".join(draw.choices(words, k=draw.randrange(7, most)))

    pairs = [(text(source), text(target)) for _ in range(16 * STEPS)]
    keys = {"train": {"batch_size": 16, "steps": STEPS}}
    return write_files(folder, shape.config(), pieces, keys, pairs)


def train(setting: Setting, job: Path, mode: str, ranks: int, shard: str) -> tuple[str, float]:
    """Returns the weights' hash, and the seconds of a step once the first few are over."""
    output = job.with_name(f"{mode}-{ranks}")
    command = [setting.device_check.with_name("muster-trainer"), "run", job, "--output", output]
    command += [f"--set=train.reproducible={mode}", f"--set=parallel.shard={shard}"]
    world = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    world |= {"WORLD_SIZE": str(ranks), "MUSTER_DATA_CACHE": str(job.with_name("cache"))}
    log = output.with_suffix(".log")
    with log.open("w") as file:
        processes = [
            subprocess.Popen(
                list(map(str, command)),
                env=setting.environment(f"rank{rank}")
                | world
                | {"RANK": str(rank), "LOCAL_RANK": str(rank % max(setting.cards, 1))},
                stdout=file,
                stderr=file,
            )
            for rank in range(ranks)
        ]
    if any(process.wait() != 0 for process in processes):
        raise Failure(f"a rank of {ranks} failed: {log.read_text()[-2000:]}")
    rows = map(json.loads, (output / "metrics.jsonl").read_text().splitlines()[3:])
    weights = json.loads((output / "result.json").read_text())["weights_sha256"]
    return weights, statistics.mean(row["step_seconds"] for row in rows)


def check_anywhere(setting: Setting) -> None:
    if setting.programs is None:
        raise Skip("it needs muster-trainer; build it, or bring the archive that --pack makes")
    shape, lengths = SHAPES["mT5-small"], (512, 128)
    if not setting.cards:
        shape, lengths = replace(shape, vocabulary=500, width=64, layers=1), (32, 16)
    elif setting.cards == 1 and torch.cuda.get_device_properties(0).total_memory < 20e9:
        # Two whole copies must fit, so this has T5's vocabulary.
        shape = replace(shape, vocabulary=32128)
    job = write_job(setting.scratch, shape, *lengths)
    expected, seconds = train(setting, job, "anywhere", 1, "none")
    for ranks, shard in LAYOUTS:
        name = f"{ranks} ranks with shard: {shard}"
        if train(setting, job, "anywhere", ranks, shard)[0] == expected:
            setting.record(name, "passed", "one rank's weights", weights_sha256=expected)
        else:
            setting.record(name, "failed", "the weights differ from one rank's")
    usual = train(setting, job, "same_cluster", 1, "none")[1]
    summary = f"{1e3 * seconds:.0f} ms a step, against {1e3 * usual:.0f} ms with same_cluster"
    setting.record("one rank", "passed", summary, step_seconds=seconds, same_cluster_seconds=usual)
