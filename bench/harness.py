"""A local cluster and the benchmarks' jobs."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from transformers import AutoTokenizer

ROOT = Path(__file__).resolve().parents[1]
BIN = ROOT / "build/bin"
DATA = ROOT / "configs/data/dates.jsonl"
BATCH_SIZE = 16
TINY = {"vocab_size": 32128, "d_model": 32, "d_kv": 8, "d_ff": 64, "num_heads": 4, "num_layers": 2}
MT5_SMALL = {
    "vocab_size": 250112,
    "d_model": 512,
    "d_kv": 64,
    "d_ff": 1024,
    "num_heads": 6,
    "num_layers": 8,
}

Value = TypeVar("Value")


def show(name: str, values: list[float], unit: str = "s") -> float:
    spread = f"from {min(values):.3g} to {max(values):.3g}, n = {len(values)}"
    print(f"  {name}: median {median(values):.3g} {unit}, {spread}", flush=True)
    return median(values)


def verdict(name: str, value: str, target: str, met: bool) -> None:
    print(f"{'MET   ' if met else 'MISSED'} {name}: {value} (target: {target})", flush=True)


def wait_until(condition: Callable[[], Value | None], period: float = 0.01) -> Value:
    deadline = time.monotonic() + 600
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("waited for ten minutes")
        time.sleep(period)
    return value


def write_job(folder: Path, shape: dict[str, int]) -> Path:
    """A job on random weights of this shape, with Flan-T5's tokenizer, that never ends."""
    AutoTokenizer.from_pretrained("google/flan-t5-small").save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": "mt5", **shape}))
    job = {
        "model": {"from": ".", "init": "random"},
        "data": {"train": str(DATA), "validation": 0},
        "train": {"steps": 10**8, "batch_size": BATCH_SIZE},
        "recovery": {"max_restarts": 1000},
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def jobctl(self, *arguments: object) -> str:
        command = [BIN / "jobctl", "--config", self.folder / "config", *arguments]
        return subprocess.run(
            list(map(str, command)), check=True, capture_output=True, text=True
        ).stdout

    def json(self, *arguments: object) -> Any:
        return json.loads(self.jobctl(*arguments, "-o", "json"))

    def submit(self, job: Path, *overrides: str) -> int:
        return int(self.jobctl("submit", job, *(f"--set={each}" for each in overrides)))

    def await_training(self, job: int, ranks: int) -> Any:
        """Returns the status once this many ranks have taken some steps together."""

        def running(after_step: int) -> Any:
            status = self.json("status", job)
            ready = status["state"] == "RUNNING" and len(status["ranks"]) == ranks
            return status if ready and status["step"] > after_step else None

        step = wait_until(lambda: running(0), 0.2)["step"]
        return wait_until(lambda: running(step + 10), 0.2)

    def worker_pid(self, name: str) -> int:
        return int((self.folder / f"{name}.pid").read_text().split()[0])


@contextmanager
def cluster(folder: Path, workers: int) -> Iterator[Cluster]:
    running = Cluster(folder)
    running.jobctl("up", "--workers", workers, "--state-dir", folder)
    try:
        yield running
    finally:
        for job in running.json("list"):
            if job["ended"] is None:
                running.jobctl("cancel", job["id"])
        running.jobctl("down", "--state-dir", folder)
