"""Trains in each layout with real processes, and compares memory and bytes with `jobctl plan`.

The ranks share a network namespace, whose counters give the bytes. A rank's memory is the most that
any had resident, from its start. No checkpoint is saved. It needs 20 GB of memory, and about ten
minutes on two cores.
"""

import argparse
import itertools
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from harness import BIN, MT5_SMALL
from huggingface_hub import hf_hub_download
from stepping import Link, show, stepper
from workloads import QUESTIONS, TRANSLATION, Workload, write_model

MT5_BASE = {**MT5_SMALL, "d_model": 768, "d_ff": 2048, "num_heads": 12, "num_layers": 12}
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHOLE = {"shard": "none", "tensor": 1, "pipeline": 1, "host_optimizer": False}
Layout = dict[str, object]
# For each part: its data, and its layouts with their ranks.
PARTS: dict[str, tuple[str, list[tuple[int, Layout]]]] = {
    "base": (
        TRANSLATION,
        [(1, {}), (4, {"shard": "all"}), (4, {"shard": "optimizer"}), (4, {"tensor": 4})],
    ),
    "small": (
        QUESTIONS,
        [
            (2, {}),
            (2, {"shard": "vocabulary"}),
            (4, {"tensor": 2}),
            (4, {"pipeline": 2}),
            (4, {"pipeline": 4}),
        ],
    ),
    "llama": (
        TRANSLATION,
        [(4, {"shard": "all"}), (3, {"tensor": 3}), (4, {"shard": "optimizer", "pipeline": 2})],
    ),
}
PORTS = itertools.count(29500)


def predict(work: Workload, steps: int, ranks: int, layout: Layout) -> Any:
    cluster = [f"--ranks={ranks}", "--memory=1TB", "--device=cpu"]
    command = [BIN / "jobctl", "plan", work.job, f"--set=train.steps={steps}", *cluster, "-ojson"]
    layouts = json.loads(subprocess.check_output(list(map(str, command))))["layouts"]
    return next(each for each in layouts if (WHOLE | layout).items() <= each.items())


def measure(work: Workload, steps: int, ranks: int, layout: Layout) -> tuple[float, float]:
    """Returns a rank's peak memory, and the bytes that it sends in a step."""
    metrics = work.new_metrics()
    command = work.muster(metrics, f"parallel={json.dumps(layout)}")
    with (
        Link() as link,
        stepper(link.ranks(command, next(PORTS), ranks), metrics, work.folder / "log") as running,
    ):
        for _ in range(steps - 1):
            running.step()
        return running.rows[-1]["peak_memory_bytes"], link.bytes_sent() / ranks / steps


def compare(work: Workload, steps: int, layouts: list[tuple[int, Layout]]) -> None:
    alone = None
    for ranks, layout in layouts:
        plan = predict(work, steps, ranks, layout)
        memory, sent = measure(work, steps, ranks, layout)
        print(f" {ranks} ranks, {json.dumps(layout)}")
        show("a rank's memory", [memory / 1e9], " GB")
        show("  the plan's, over that", [plan["memory_bytes"] / memory])
        if ranks == 1:
            alone = memory
            continue
        if alone:
            show("  over a single rank's", [memory / alone])
        show("a rank's bytes in a step", [sent / 1e6], " MB")
        show("  the plan's, over that", [plan["wire_bytes"] / sent])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--steps", type=int, default=3)
    options = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    for name in options.only:
        print(name, flush=True)
        data, layouts = PARTS[name]
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder) / "model"
            if name == "llama":
                model.mkdir()
                for file in (
                    "config.json",
                    "tokenizer.json",
                    "tokenizer_config.json",
                    "model.safetensors",
                ):
                    (model / file).symlink_to(hf_hub_download(SMOL, file))
            else:
                write_model(model, MT5_BASE if name == "base" else MT5_SMALL)
            compare(Workload(model, options.steps + 1, train=data), options.steps, layouts)


if __name__ == "__main__":
    main()
