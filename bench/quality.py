"""What the sparse head and a base in NF4 do to the validation loss of pretrained models."""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

from harness import BIN
from stepping import show
from workloads import DATA, FLAN, SMOL


def train(folder: Path, job: dict[str, Any], *overrides: str) -> tuple[float, list[Any]]:
    """The validation loss, and each step's metrics."""
    (folder / "job.yaml").write_text(json.dumps(job))
    with tempfile.TemporaryDirectory(dir=folder) as output:
        command = [str(BIN / "muster-trainer"), "run", str(folder / "job.yaml"), "--output", output]
        command += [f"--set={each}" for each in overrides]
        subprocess.run(command, check=True, capture_output=True)
        result = json.loads(Path(output, "result.json").read_text())
        rows = Path(output, "metrics.jsonl").read_text().splitlines()
    return result["validation_loss"], [json.loads(row) for row in rows]


def sparse_head(folder: Path, options: argparse.Namespace) -> None:
    for language in options.languages:
        pairs = f"{DATA}/parallel/ntrex.eng.txt -> {DATA}/parallel/ntrex.{language}.txt"
        job = {
            "model": {"from": FLAN},
            "data": {"train": pairs, "validation": 0.1, "max_target_tokens": 128},
            "train": {"steps": options.steps, "batch_size": 4, "warmup_ratio": 0.1},
            "validation": {"examples": 0},
        }
        for seed in range(options.seeds):
            exact, _ = train(folder, job, f"train.seed={seed}")
            sparse, rows = train(folder, job, f"train.seed={seed}", "train.head=sparse")
            print(f" {language}, seed {seed}: {exact:.4f} exact, {sparse:.4f} sparse")
            show("the loss is higher by", [100 * (sparse / exact - 1)], "%")
            show("logits kept", (100 * row["head_kept"] for row in rows), "%")


def nf4(folder: Path, options: argparse.Namespace) -> None:
    lines = (DATA / "parallel/ntrex.deu.txt").read_text().splitlines()
    texts = [{"text": " ".join(lines[i : i + 4])} for i in range(0, len(lines), 4)]
    (folder / "news.jsonl").write_text("".join(json.dumps(each) + "\n" for each in texts))
    job = {
        "model": {"from": SMOL, "lora": {"rank": 16, "export": "adapter"}},
        "data": {"train": "news.jsonl", "validation": 0.08, "max_target_tokens": 256},
        "train": {"steps": options.steps, "batch_size": 1, "warmup_ratio": 0.1},
        "validation": {"examples": 0},
    }
    runs = [train(folder, job, f"model.lora.base={base}") for base in ("full", "nf4")]
    (full, _), (rounded, _) = runs
    print(f" {full:.4f} in full, {rounded:.4f} in NF4")
    show("the loss is higher by", [100 * (rounded / full - 1)], "%")
    slow, fast = (mean(row["step_seconds"] for row in rows) for _, rows in reversed(runs))
    show("speed", [fast / slow])


def main() -> None:
    parts = {"sparse": sparse_head, "nf4": nf4}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=3)
    # Flan-T5 knows German, and not Turkish.
    parser.add_argument("--languages", nargs="+", default=["deu", "tur"], help="of NTREX's files")
    options = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only:
            print(name, flush=True)
            parts[name](Path(folder), options)


if __name__ == "__main__":
    main()
