"""Prints the table of docs/benchmarks.md: what `jobctl plan` picks for each model on P100s."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

JOBCTL = Path(os.environ.get("MUSTER_BIN", Path(__file__).parents[1] / "build/bin")) / "jobctl"


def mt5(width: int, inner: int, heads: int, layers: int) -> dict[str, object]:
    sizes = {"d_model": width, "d_ff": inner, "num_heads": heads, "num_layers": layers}
    return {"model_type": "mt5", **sizes}


MODELS = {
    "mT5-small": mt5(512, 1024, 6, 8),
    "mT5-base": mt5(768, 2048, 12, 12),
    "mT5-large": mt5(1024, 2816, 16, 24),
    "mT5-XL": mt5(2048, 5120, 32, 24),
    "mT5-XXL": mt5(4096, 10240, 64, 24),
    "Mistral-7B": {"model_type": "mistral"},
}
# Tried in turn, each with those before it, until a layout fits.
SAVINGS = {
    "": "train.batch_size=32",
    "recompute": "train.activation_checkpointing=true",
    "1,024 tokens": "train.micro_batch_tokens=1024",
    "LoRA": "model.lora.rank=16",
}


def plan(job: Path, ranks: int, settings: list[str]) -> Any:
    cluster = [f"--ranks={ranks}", "--memory=12GB", "--network=10Gbit"]
    flags = [f"--set={each}" for each in settings]
    command = [str(JOBCTL), "plan", str(job), *cluster, *flags, "-o", "json"]
    return json.loads(subprocess.run(command, capture_output=True, check=False).stdout)


def describe(job: Path, ranks: int) -> str:
    for count in range(1, len(SAVINGS) + 1):
        if pick := plan(job, ranks, list(SAVINGS.values())[:count])["pick"]:
            keys = [
                f"{key}: {json.dumps(pick[key]).strip(chr(34))}"
                for key in ("shard", "tensor", "pipeline", "host_optimizer")
                if pick[key] != "none" and json.dumps(pick[key]) not in ("1", "false")
            ]
            cells = [
                f"`{', '.join(keys) or 'shard: none'}`",
                ", ".join(list(SAVINGS)[1:count]),
                f"{pick['memory_bytes'] / 1e9:.1f}",
                f"{pick['wire_bytes'] / 1e9:.2f}",
                f"{pick['step_seconds']:.1f}",
            ]
            return " | ".join(cells)
    return "nothing fits | | | |"


def main() -> None:
    print("| model | P100s | the pick | also needs | memory, GB | sent, GB | step, s |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tokenizer.json").touch()
        # Data on the Hub isn't read for a plan, so every example counts at the job's limits.
        data = {"train": "hf://datasets/any/data"}
        (folder / "job.yaml").write_text(json.dumps({"model": {"from": "."}, "data": data}))
        for model, config in MODELS.items():
            (folder / "config.json").write_text(json.dumps(config))
            for ranks in (4, 8, 16):
                print(f"| {model} | {ranks} | {describe(folder / 'job.yaml', ranks)} |")


if __name__ == "__main__":
    main()
