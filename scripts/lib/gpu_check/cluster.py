"""A real cluster on this machine goes through a freeze, a kill and a pause in each layout."""

import contextlib
import hashlib
import json
import os
import random
import signal
import string
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .jobs import SPECIAL_PIECES, write_files
from .setting import Failure, Setting, Skip

LAYOUTS = {
    "{shard: none}": 3,
    "{shard: vocabulary}": 3,
    "{pipeline: 2}": 4,
    "{shard: all}": 2,
    "{tensor: 2}": 4,
    "{shard: optimizer, host_optimizer: true}": 2,
}
Status = dict[str, Any]


def write_job(folder: Path) -> Path:
    """A tiny mT5 learns to spell backwards. At a constant rate, no step depends on the last."""
    folder.mkdir()
    pieces = [*SPECIAL_PIECES, "▁", *string.ascii_lowercase]
    shape = {"d_model": 64, "d_kv": 16, "d_ff": 96, "num_heads": 4, "num_layers": 1}
    config = {"model_type": "mt5", "vocab_size": len(pieces), **shape}
    keys = {
        "train": {"batch_size": 12, "micro_batch_tokens": 100, "learning_rate": 1e-3}
        | {"schedule": "constant", "warmup_steps": 0, "steps": 10**6},
        "checkpoint": {"every": "1s"},
    }
    draw = random.Random(0)
    words = [
        "".join(draw.choices(string.ascii_lowercase, k=draw.randint(1, 30))) for _ in range(500)
    ]
    return write_files(folder, config, pieces, keys, [(word, word[::-1]) for word in words])


class Cluster:
    def __init__(self, setting: Setting, programs: Path, folder: Path, seconds: float) -> None:
        self.setting, self.programs, self.folder = setting, programs, folder
        self.deadline = time.monotonic() + seconds
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.config = folder / "coordinator/client.yaml"

    def start(self, name: str, program: str, *flags: object) -> None:
        command = [self.programs / program, "--state-dir", self.folder / name, *flags]
        self.processes[name] = subprocess.Popen(
            list(map(str, command)), env=self.setting.environment(name), stderr=subprocess.DEVNULL
        )

    def add_worker(self) -> None:
        number = len(self.processes)
        flags = ["--join", self.config.with_name("join.yaml"), "--name", f"node{number}"]
        flags += ["--slots", "1", "--threads", "1"]
        if self.setting.cards > 1:
            flags += ["--gpus", self.setting.device(number)]
        self.start(f"node{number}", "muster-worker", *flags)

    def close(self) -> None:
        for process in self.processes.values():
            process.kill()
            process.wait()

    def jobctl(self, *words: object, seconds: float | None = None) -> str:
        command = [self.programs / "jobctl", "--config", self.config, *words]
        try:
            return self.setting.output_of(command, seconds or self.deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            raise Failure(f"ran out of time in `jobctl {words[0]}`") from None

    def json(self, *words: object) -> Any:
        return json.loads(self.jobctl(*words, "-o", "json"))

    def wait(self, what: str, condition: Callable[[], object]) -> None:
        while not condition():
            if time.monotonic() > self.deadline - 1:
                raise Failure(f"ran out of time waiting until {what}")
            time.sleep(0.1)

    def await_status(self, what: str, condition: Callable[[Status], object]) -> Status:
        status: Status = {}

        def reached() -> object:
            status.update(self.json("status", 1))
            if status["state"] == "FAILED":
                raise Failure(status["reason"])
            return condition(status)

        self.wait(what, reached)
        return status

    def await_progress(self, restarts: int) -> Status:
        """Until the job has taken a step after that many restarts."""
        status = self.await_status(
            "it trains", lambda now: (now["state"], now["restarts"]) == ("RUNNING", restarts)
        )
        return self.await_status("it takes a step", lambda now: now["step"] > status["step"])

    def weights(self, job: int, step: int) -> str:
        self.jobctl("export", job, self.folder / str(job), "--step", step)
        return hashlib.sha256((self.folder / f"{job}/model.safetensors").read_bytes()).hexdigest()


def drill(cluster: Cluster, job: Path, layout: str, ranks: int) -> dict[str, Any]:
    """The faults strike a job with no end. A clean one then saves the step where that stopped."""
    cluster.start("coordinator", "muster-coordinator", "--listen", "127.0.0.1:0")
    cluster.wait("the coordinator listens", cluster.config.exists)
    for _ in range(ranks + 1):
        cluster.add_worker()
    submit = ["submit", job, f"--set=parallel={layout}", f"--set=resources.ranks={ranks}"]
    cluster.jobctl(*submit)
    status = cluster.await_status("it has saved", lambda now: now["checkpoint"]["step"])

    figures: dict[str, Any] = {"layout": layout, "ranks": ranks}
    for restarts, fault in enumerate(["freeze", "kill"], 1):
        struck = time.monotonic()
        if fault == "freeze":
            os.kill(status["ranks"][-1]["pid"], signal.SIGSTOP)
        else:
            cluster.processes[status["ranks"][0]["node"]].kill()
        status = cluster.await_progress(restarts)
        figures[f"{fault}_seconds"] = round(time.monotonic() - struck, 1)
    cluster.jobctl("pause", 1)
    cluster.jobctl("resume", 1)
    restarts = cluster.json("status", 1)["restarts"]
    cluster.await_progress(restarts)
    cluster.jobctl("pause", 1)

    figures["steps"] = steps = cluster.json("status", 1)["checkpoint"]["step"]
    clean = [f"--set=train.steps={steps + 1}", f"--set=checkpoint.every={steps} steps"]
    cluster.jobctl(*submit, *clean, "--wait")
    figures["weights_sha256"] = cluster.weights(1, steps)
    if figures["weights_sha256"] != cluster.weights(2, steps):
        raise Failure(f"after {steps} steps, the weights differ from a clean run's")
    return figures


def check_cluster(setting: Setting) -> None:
    if setting.programs is None:
        raise Skip("it needs the four programs; build them, or bring the archive that --pack makes")
    job = write_job(setting.scratch / "job")
    for number, (layout, ranks) in enumerate(LAYOUTS.items()):
        # One that hangs may take a second one's share of the time, but not everyone's.
        seconds = setting.seconds_left() * min(2 / (len(LAYOUTS) - number), 0.95)
        cluster = Cluster(setting, setting.programs, setting.scratch / str(number), seconds)
        name = f"{layout} on {ranks} ranks"
        try:
            figures = drill(cluster, job, layout, ranks)
            summary = (
                "equal weights after {steps} steps; training again {freeze_seconds} s after a "
                "freeze, and {kill_seconds} s after a kill"
            )
            setting.record(name, "passed", summary.format(**figures), **figures)
        except Failure as failure:
            setting.record(name, "failed", str(failure))
            for history in ("events", "logs"):
                with contextlib.suppress(Failure):
                    print(cluster.jobctl(history, 1, seconds=3)[-6000:], flush=True)
        finally:
            cluster.close()
