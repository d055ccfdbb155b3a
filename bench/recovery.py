"""Measures what failures cost Muster, beside PyTorch in the same run. docs/benchmarks.md has the
method and the figures."""

import argparse
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from harness import BIN, MT5_SMALL, TINY, Cluster, cluster, show, verdict, wait_until, write_job
from sharded_recovery import sharded
from stepping import Link
from torchrun import torchrun
from torchrun_peer import untied_model


def torchrun_recoveries(folder: Path, kills: int) -> list[float]:
    def recover(restart: int) -> float:
        wait_until(lambda: len(peer.steps(restart)) > 10, 0.2)
        killed = peer.kill(restart % 2)
        return wait_until(lambda: peer.steps(restart + 1), 0.2)[0][0] - killed

    with torchrun("torchrun_peer.py", folder, kills) as peer:
        return [recover(restart) for restart in range(kills)]


def torchft_recoveries(folder: Path, kills: int, least: int) -> list[float]:
    """A killed replica is started again at once. With `least` at 2, the other waits for it."""
    script = Path(__file__).with_name("torchft_peer.py")
    (folder / "steps").write_text("")

    def start(rank: int) -> subprocess.Popen[bytes]:
        settings = [f"RANK={rank}", "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1"]
        command = [*link.enter, "env", *settings, sys.executable, script, folder, least]
        return subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)

    def steps_after(moment: float, replicas: int) -> list[float]:
        if any(each.poll() is not None for each in processes.values()):
            raise RuntimeError("torchft ended:\n" + (folder / "log").read_text()[-3000:])
        rows = [line.split() for line in (folder / "steps").read_text().split("\n")[:-1]]
        return [float(t) for t, _, n in rows if float(t) > moment and int(n) == replicas]

    def recover(rank: int) -> float:
        began = time.time()
        wait_until(lambda: len(steps_after(began, 2)) > 20, 0.2)
        killed = time.time()
        processes[rank].kill()
        processes[rank].wait()
        processes[rank] = start(rank)
        # The survivor may yet finish the step that both had taken.
        return wait_until(lambda: steps_after(killed + 0.1, least), 0.2)[0] - killed

    with Link() as link, (folder / "log").open("w") as log:
        processes = {rank: start(rank) for rank in (-1, 0, 1)}
        try:
            return [recover(kill % 2) for kill in range(kills)]
        finally:
            for process in processes.values():
                process.kill()
                process.wait()


def kill_and_time(muster: Cluster, job: int, rank: int) -> tuple[float, int]:
    """Returns the time until a step of the new group has ended, and the steps taken twice.

    As for the peers, that is by the step's own time, so that asking takes none of the two cores.
    """
    before = muster.await_training(job, ranks=2)
    killed = time.time()
    os.kill(before["ranks"][rank]["pid"], signal.SIGKILL)
    time.sleep(2)
    pattern = rf"in generation {before['generation'] + 1}, after step (\d+)"
    resumed = int(wait_until(lambda: re.search(pattern, muster.jobctl("logs", job)))[1])
    failure = [each for each in muster.json("events", job) if each["kind"] == "failure"][-1]
    known = max(resumed, failure["step"])
    rows = wait_until(lambda: [row for row in muster.json("metrics", job) if row["step"] > known])
    return rows[0]["time"] - killed, max(failure["step"] - resumed, 0) + 1


def recovery(scratch: Path, arguments: argparse.Namespace) -> None:
    job_file = write_job(scratch / "tiny", TINY)
    peer = show(
        "torchrun, SIGKILL to the next step", torchrun_recoveries(job_file.parent, arguments.kills)
    )
    repeated = []
    for name, ranks, target in (("elastic", "{min: 1, max: 2}", 10), ("fixed", "2", 20)):
        with cluster(scratch / name, workers=2) as muster:
            job = muster.submit(job_file, f"resources.ranks={ranks}")
            outcomes = []
            time.sleep(5)
            for kill in range(arguments.kills):
                outcomes.append(kill_and_time(muster, job, kill % 2))
                for node in ("worker-1", "worker-2"):
                    muster.jobctl("undrain", node)  # So many deaths would earn a quarantine.
                time.sleep(
                    5
                )  # A worker starts its next spare trainer three seconds after the last.
        ours = show(f"Muster, {name}", [seconds for seconds, _ in outcomes])
        least = 1 if name == "elastic" else 2
        show(f"torchft, {name}", torchft_recoveries(job_file.parent, arguments.kills, least))
        verdict(
            f"{name} recovery", f"{peer / ours:.1f}x sooner", f"{target}x", peer / ours >= target
        )
        repeated += [steps for _, steps in outcomes]
    verdict("steps repeated", f"at most {max(repeated)}", "1", max(repeated) <= 1)


def silence(scratch: Path, arguments: argparse.Namespace) -> None:
    def notice(muster: Cluster) -> float:
        def state() -> str:
            return str(muster.json("nodes")[1]["state"])

        muster.await_training(job, ranks=2)
        os.kill(muster.worker_pid("worker-2"), signal.SIGSTOP)
        stopped = time.monotonic()
        try:
            wait_until(lambda: state() == "LOST", 0.05)
            return time.monotonic() - stopped
        finally:
            os.kill(muster.worker_pid("worker-2"), signal.SIGCONT)

    with cluster(scratch / "cluster", workers=2) as muster:
        job = muster.submit(write_job(scratch / "tiny", TINY), "resources.ranks=2")
        times = [notice(muster) for _ in range(arguments.kills)]
    show("SIGSTOP of a worker to LOST", times)
    verdict("a silent node is noticed", f"within {max(times):.1f} s", "5 s", max(times) <= 5)


def checkpoint(scratch: Path, _: argparse.Namespace) -> None:
    job_file = write_job(scratch / "mt5", MT5_SMALL)
    model = untied_model(job_file.parent)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    optimizer.step()
    theirs = []
    for _attempt in range(3):
        start = time.monotonic()
        with (scratch / "saved.pt").open("wb") as file:
            torch.save((model.state_dict(), optimizer.state_dict()), file)
            file.flush()
            os.fsync(file.fileno())
        theirs.append(time.monotonic() - start)
        (scratch / "saved.pt").unlink()
    del model, optimizer, parameter

    def stalls() -> list[float] | None:
        found = [row["save_seconds"] for row in muster.json("metrics", job) if row["save_seconds"]]
        return found if len(found) >= 3 else None

    with cluster(scratch / "cluster", workers=1) as muster:
        job = muster.submit(job_file, "checkpoint.every=10s", "checkpoint.keep=1")
        ours = wait_until(stalls, 1)
    share = show("Muster stands still", ours) / show("torch.save with fsync", theirs)
    verdict("a checkpoint's pause", f"{share:.2f} of torch.save's", "0.2", share <= 0.2)


def useful(scratch: Path, arguments: argparse.Namespace) -> None:
    with cluster(scratch / "cluster", workers=2) as muster:
        job = muster.submit(write_job(scratch / "tiny", TINY), "resources.ranks=2")
        start = time.monotonic()
        for minute in range(arguments.minutes):
            time.sleep(start + 60 * minute + 30 - time.monotonic())
            os.kill(muster.json("status", job)["ranks"][minute % 2]["pid"], signal.SIGKILL)
        time.sleep(start + 60 * arguments.minutes - time.monotonic())
        status = muster.json("status", job)
    share, false_alarms = status["useful_share"], status["restarts"] - arguments.minutes
    verdict(
        f"useful time, {arguments.minutes} kills in as many minutes",
        f"{share:.1%}",
        "95%",
        share >= 0.95,
    )
    verdict(
        "false alarms meanwhile, with two cores busy", str(false_alarms), "0", false_alarms == 0
    )


def overhead(scratch: Path, arguments: argparse.Namespace) -> None:
    job_file, steps = write_job(scratch / "tiny", TINY), "train.steps=300"

    def without_cluster(output: Path) -> float:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        settings = {
            "WORLD_SIZE": "2",
            "LOCAL_WORLD_SIZE": "2",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port),
            "GLOO_SOCKET_IFNAME": "lo",
        }
        command = [
            str(BIN / "muster-trainer"),
            "run",
            str(job_file),
            "--output",
            str(output),
            "--set",
            steps,
        ]
        ranks = [
            subprocess.Popen(
                command,
                env={**os.environ, **settings, "RANK": rank},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            for rank in "01"
        ]
        if any([each.wait() for each in ranks]):  # noqa: C419 - wait for both
            raise RuntimeError("muster-trainer run failed")
        return sum(
            float(json.loads(line)["step_seconds"])
            for line in (output / "metrics.jsonl").read_text().splitlines()
        )

    def with_cluster(folder: Path) -> float:
        with cluster(folder, workers=2) as muster:
            job = muster.submit(job_file, steps, "resources.ranks=2")
            wait_until(lambda: muster.json("status", job)["ended"], 2)
            return sum(float(row["step_seconds"]) for row in muster.json("metrics", job))

    pairs = range(arguments.kills)
    ratios = [
        with_cluster(scratch / f"cluster-{i}") / without_cluster(scratch / f"alone-{i}")
        for i in pairs
    ]
    slowdown = show("time in steps, over that with no cluster", ratios, "x") - 1
    verdict("slowdown under the coordinator", f"{slowdown:.1%}", "under 2%", slowdown < 0.02)


def main() -> None:
    parts = {
        each.__name__: each for each in (recovery, silence, checkpoint, overhead, useful, sharded)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--kills", type=int, default=5, help="repeats of each measurement")
    parser.add_argument("--minutes", type=int, default=10, help="length of the useful-time run")
    arguments = parser.parse_args()
    for name in arguments.only:
        # Not /tmp, which may be in memory.
        with tempfile.TemporaryDirectory(dir=BIN.parent, prefix="bench-") as scratch:
            parts[name](Path(scratch), arguments)


if __name__ == "__main__":
    main()
