"""What failures cost a job that has only snapshots to go on from, on Flan-T5-small."""

import argparse
import os
import signal
import time
from pathlib import Path
from statistics import mean

from harness import ROOT, Cluster, cluster, show, verdict, wait_until
from torchrun import torchrun

JOB = ROOT / "configs/demo.yaml"
ENDLESS = ("train.epochs=100000", "data.validation=0", "checkpoint.every=1h")
LAYOUTS = ("{shard: vocabulary}", "{pipeline: 2}")


def fsdp_regains(folder: Path, kills: int) -> list[float]:
    """The kills are spread evenly over the time from one save to the next."""
    folder.mkdir()

    def regain(restart: int) -> float:
        wait_until(lambda: peer.steps(restart), 0.2)
        period = float(wait_until(lambda: (folder / "saves").read_text(), 0.2).split()[0]) / 0.05
        time.sleep(
            max(peer.steps(restart)[0][0] + period * (restart + 0.5) / kills - time.time(), 0)
        )
        lost = peer.steps(restart)[-1][1] + 1
        killed = peer.kill(restart % 2)
        later = wait_until(lambda: [t for t, step in peer.steps(restart + 1) if step >= lost], 0.2)
        return later[0] - killed

    (folder / "saves").touch()
    with torchrun("fsdp_peer.py", folder, kills) as peer:
        times = [regain(restart) for restart in range(kills)]
    show("FSDP saves", [float(each) for each in (folder / "saves").read_text().split()])
    return times


def slowdown(muster: Cluster, layout: str) -> float:
    """The mean step over that of steps which no snapshot was near, so that drift cancels."""
    job = muster.submit(JOB, *ENDLESS, f"parallel={layout}")
    muster.await_training(job, ranks=2)
    time.sleep(75)
    rows = muster.json("metrics", job)
    muster.jobctl("cancel", job)
    # Whole periods, from the third snapshot on; the first two also map their memory.
    taken = [i for i, row in enumerate(rows) if row["save_seconds"]][1:]
    steps = range(taken[0], taken[-1])
    seconds = {i: rows[i]["time"] - rows[i - 1]["time"] for i in steps}
    calm = [seconds[i] for i in steps if not any(0 <= i - each < 5 for each in taken)]
    show("from one snapshot to the next", [sum(seconds.values()) / (len(taken) - 1)])
    return float(mean(seconds.values()) / mean(calm) - 1)


def kill_each_minute(muster: Cluster, layout: str, minutes: int) -> list[float]:
    """Returns the times from each kill until the step in flight has been finished."""
    job = muster.submit(JOB, *ENDLESS, f"parallel={layout}", "recovery.max_restarts=1000")
    start, regains, redone = time.monotonic(), [], []
    for minute in range(minutes):
        time.sleep(max(start + 60 * minute + 30 - time.monotonic(), 0))
        rows, before = muster.json("metrics", job), muster.json("status", job)
        killed = time.monotonic()
        os.kill(before["ranks"][minute % 2]["pid"], signal.SIGKILL)

        def regained(lost: int = before["step"] + 1, restarts: int = minute + 1) -> bool:
            now = muster.json("status", job)
            return bool(
                now["step"] >= lost and (now["state"], now["restarts"]) == ("RUNNING", restarts)
            )

        wait_until(regained, 0.25)
        regains.append(time.monotonic() - killed)
        events = [each for each in muster.json("events", job) if each["kind"] == "rollback"]
        back = [each for each in events if each["generation"] > before["generation"]]
        if back and "snapshot of step" not in back[0]["message"]:
            raise RuntimeError(back[0]["message"])
        redone.append(
            sum(row["step_seconds"] for row in rows if back and row["step"] > back[0]["step"])
        )
        for node in ("worker-1", "worker-2"):
            muster.jobctl("undrain", node)  # So many deaths would earn a quarantine.
    time.sleep(max(start + 60 * minutes - time.monotonic(), 0))
    share = muster.json("status", job)["useful_share"]
    muster.jobctl("cancel", job)
    show("work redone", redone)
    verdict("work redone", f"at most {max(redone):.1f} s", "10 s", max(redone) <= 10)
    verdict(
        f"useful time, {minutes} kills in as many minutes", f"{share:.1%}", "85%", share >= 0.85
    )
    return regains


def sharded(scratch: Path, arguments: argparse.Namespace) -> None:
    peer = fsdp_regains(scratch / "fsdp", min(arguments.kills, 3))
    show("FSDP, SIGKILL to the lost step", peer)
    with cluster(scratch / "cluster", workers=2) as muster:
        for layout in LAYOUTS:
            print(layout, flush=True)
            slower = slowdown(muster, layout)
            verdict("slowdown with no faults", f"{slower:.1%}", "5%", slower < 0.05)
            ours = kill_each_minute(muster, layout, arguments.minutes)
            show("Muster, SIGKILL to the lost step", ours)
            sooner = mean(peer) / mean(ours)
            verdict(
                "the lost step is regained",
                f"{sooner:.1f}x sooner, by the means",
                "5x",
                sooner >= 5,
            )
