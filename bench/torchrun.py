"""Runs a peer's script on two ranks under torchrun, and kills them."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from harness import BATCH_SIZE, DATA
from transformers import AutoTokenizer


def write_batches(folder: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained("google/flan-t5-small")
    rows = [json.loads(line) for line in DATA.read_text().splitlines()]
    batches = []
    for start in range(0, len(rows) - BATCH_SIZE, BATCH_SIZE):
        source, target = (
            [row[key] for row in rows[start : start + BATCH_SIZE]] for key in ("source", "target")
        )
        batch = dict(tokenizer(source, text_target=target, padding=True, return_tensors="pt"))
        batch["labels"][batch["labels"] == 0] = -100
        batches.append(batch)
    torch.save(batches, folder / "batches.pt")


class Torchrun:
    def __init__(self, folder: Path, launcher: subprocess.Popen[bytes]) -> None:
        self.folder, self.launcher = folder, launcher

    def steps(self, restart: int) -> list[tuple[float, int]]:
        """The time and the number of each step since that restart."""
        if self.launcher.poll() is not None:
            raise RuntimeError("torchrun ended:\n" + (self.folder / "log").read_text()[-3000:])
        lines = [line.split() for line in (self.folder / "steps").read_text().split("\n")[:-1]]
        return [(float(when), int(step)) for when, count, step in lines if int(count) >= restart]

    def kill(self, rank: int) -> float:
        """Returns the time."""
        killed = time.time()
        os.kill(int((self.folder / f"pid-{rank}").read_text()), signal.SIGKILL)
        return killed


@contextmanager
def torchrun(script: str, folder: Path, restarts: int) -> Iterator[Torchrun]:
    write_batches(folder)
    (folder / "steps").touch()
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += [f"--max-restarts={restarts}", str(Path(__file__).with_name(script)), str(folder)]
    # Without the first, torchrun often fails to form a group again.
    settings = {
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            command, env={**os.environ, **settings}, stdout=log, stderr=log
        ) as launcher,
    ):
        try:
            yield Torchrun(folder, launcher)
        finally:
            launcher.terminate()
