"""Runs trainers a step at a time, so that a machine whose speed drifts treats them alike."""

import json
import os
import signal
import statistics
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

Row = dict[str, float]


class Stepper:
    """The ranks of one trainer, which appends a line to `metrics` for each step."""

    def __init__(self, commands: Sequence[Sequence[object]], metrics: Path, log: Path) -> None:
        self.metrics, self.log = metrics, log
        self.rows: list[Row] = []
        with log.open("w") as file:
            self.processes = [
                subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, process_group=0)
                for command in commands
            ]

    def signal(self, number: int) -> None:
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, number)

    def step(self) -> Row:
        """Lets it finish one more, and stops it. `seconds` is how long that took."""
        start = time.perf_counter()
        self.signal(signal.SIGCONT)
        while True:
            ended = self.processes[0].poll() is not None
            lines = self.metrics.read_text().split("\n")[:-1] if self.metrics.exists() else []
            if len(lines) > len(self.rows):
                break
            if ended or any(process.poll() for process in self.processes):
                raise RuntimeError(f"a trainer failed:\n{self.log.read_text()[-2000:]}")
            time.sleep(0.01)
        self.signal(signal.SIGSTOP)
        row = json.loads(lines[len(self.rows)])
        self.rows.append({**row, "seconds": time.perf_counter() - start})
        return self.rows[-1]


@contextmanager
def stepper(commands: Sequence[Sequence[object]], metrics: Path, log: Path) -> Iterator[Stepper]:
    """Its first step, which includes starting up, is already done."""
    running = Stepper(commands, metrics, log)
    try:
        running.step()
        yield running
    finally:
        running.signal(signal.SIGKILL)
        for process in running.processes:
            process.wait()


class Link:
    """A network namespace whose loopback can be slowed. Both directions share its rate."""

    def __init__(self) -> None:
        self.holder = subprocess.Popen(
            ["unshare", "--map-root-user", "--net", "sh", "-c", "echo && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout
        if not self.holder.stdout.readline():
            raise RuntimeError("can't make a network namespace; run this part as root")
        self.enter = [
            "nsenter",
            f"--target={self.holder.pid}",
            "-U",
            "-n",
            "--preserve-credentials",
        ]
        self.run("ip link set lo up")

    def __enter__(self) -> "Link":
        return self

    def __exit__(self, *_: object) -> None:
        self.holder.communicate()

    def run(self, command: str) -> None:
        path = os.environ["PATH"] + ":/usr/sbin:/sbin"
        subprocess.run([*self.enter, "env", f"PATH={path}", *command.split()], check=True)

    def limit(self, bytes_a_second: float) -> None:
        self.run(
            f"tc qdisc replace dev lo root tbf rate {bytes_a_second:.0f}bps burst 4mb limit 64mb"
        )

    def bytes_sent(self) -> int:
        counters = Path(f"/proc/{self.holder.pid}/net/dev").read_text()
        return int(counters.split("lo:")[1].split()[8])

    def ranks(self, command: Sequence[object], port: int, count: int = 2) -> list[list[object]]:
        """With a thread each."""
        shared = [
            f"WORLD_SIZE={count}",
            "MASTER_ADDR=127.0.0.1",
            "GLOO_SOCKET_IFNAME=lo",
            "OMP_NUM_THREADS=1",
        ]
        return [
            [*self.enter, "env", *shared, f"MASTER_PORT={port}", f"RANK={rank}", *command]
            for rank in range(count)
        ]


def show(what: str, values: Iterable[float], unit: str = "×") -> None:
    ordered = sorted(values)
    spread = f" ({ordered[0]:.2f} to {ordered[-1]:.2f})" if len(ordered) > 1 else ""
    print(f"  {what}: {statistics.median(ordered):.2f}{unit}{spread}", flush=True)


def ratios(over: list[Row], under: list[Row], key: str = "seconds") -> list[float]:
    """Step by step, without the first."""
    return [a[key] / b[key] for a, b in zip(over[1:], under[1:], strict=False)]
