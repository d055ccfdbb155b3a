"""Measures each optional trade beside the same job without it.

Speed, memory and traffic are of mT5-small's shape. Validation loss is of google/flan-t5-small,
after fine-tuning on English to German, French and Spanish.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

from harness import BATCH_SIZE, BIN
from stepping import Link, Row, ratios, show, stepper
from workloads import DATA, QUESTIONS, TRANSLATION, Workload, start, write_model

SENDING = ("train.send_gradients=bf16", "train.send_gradients=int8")
TRADES = (
    "model.trim_vocabulary=true",
    "train.optimizer=adafactor",
    "train.activation_checkpointing=true",
    "train.precision=bf16-mixed",
    "train.precision=fp16-mixed",
    *SENDING,
)


def gain(work: Workload, trade: str, steps: int) -> None:
    with start(work, work.muster) as plain, start(work, work.muster, trade) as traded:
        for _ in range(steps):
            plain.step()
            traded.step()
    print("".join(line for line in traded.log.open() if "trimmed" in line), end="")
    show("speed", ratios(plain.rows, traded.rows))
    show("peak memory", ratios(traded.rows, plain.rows, "peak_memory_bytes")[-1:])


def traffic(work: Workload, trade: str) -> None:
    rows: list[Row] = []
    for port, overrides in ((29500, ()), (29501, (trade,))):
        metrics = work.new_metrics()
        command = work.muster(metrics, "parallel.shard=none", *overrides)
        with Link() as link, stepper(link.ranks(command, port), metrics, work.folder / "log"):
            rows.append({"bytes": link.bytes_sent()})
    show("bytes sent", [rows[1]["bytes"] / rows[0]["bytes"]])


def validation_loss(folder: Path, steps: int, *overrides: str) -> float:
    english = DATA / "parallel/ntrex.eng.txt"
    pairs = [f"{english} -> {DATA}/parallel/ntrex.{name}.txt" for name in ("deu", "fra", "spa")]
    job = {
        "model": {"from": "google/flan-t5-small"},
        "data": {"train": pairs, "validation": 0.02, "max_target_tokens": 128},
        "train": {"steps": steps, "batch_size": BATCH_SIZE, "warmup_ratio": 0.1},
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    output = Path(tempfile.mkdtemp(dir=folder))
    command: list[object] = [BIN / "muster-trainer", "run", folder / "job.yaml", "--output", output]
    command += [f"--set={each}" for each in overrides]
    with Link() as link:
        # Only gradients that are sent get rounded. The model is in the cache by then.
        commands = link.ranks(command, 29500) if set(SENDING) & set(overrides) else [command]
        ranks = [
            subprocess.Popen(
                list(map(str, each)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
            )
            for each in commands
        ]
        for rank in ranks:
            errors = rank.communicate()[1]
            if rank.returncode != 0:
                raise RuntimeError(errors.decode()[-2000:])
    return float(json.loads((output / "result.json").read_text())["validation_loss"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2, help="timed ones, after the first")
    parser.add_argument("--tuning-steps", type=int, default=20)
    parser.add_argument("--only", nargs="+", choices=TRADES, default=TRADES)
    options = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = write_model(folder / "model")
        print(
            f"with no trade\n  validation loss: {validation_loss(folder, options.tuning_steps):.4f}"
        )
        for trade in options.only:
            print(trade, flush=True)
            data = QUESTIONS if "checkpointing" in trade else TRANSLATION
            work = Workload(model, options.steps + 2, train=data)
            traffic(work, trade) if trade in SENDING else gain(work, trade, options.steps)
            loss = validation_loss(folder, options.tuning_steps, trade)
            print(f"  validation loss: {loss:.4f}", flush=True)


if __name__ == "__main__":
    main()
