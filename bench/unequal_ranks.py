"""What train.reproducible: anywhere costs on equal ranks, and gains on unequal ones."""

import statistics
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from scaled_link import Ranks, study_like
from stepping import Row, ratios, show
from workloads import Command, Workload

ANYWHERE = "train.reproducible=anywhere"
PLAIN = "parallel.shard=none"
SHARDED = "parallel.shard=vocabulary"
SETTLING_STEPS = 1


@contextmanager
def core_0_at_a_third() -> Iterator[None]:
    command = ["taskset", "-c", "0", "sh", "-c", "while :; do :; done"]
    rivals = [subprocess.Popen(command) for _ in range(2)]
    try:
        yield
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()


def pinned(stack: ExitStack, work: Workload, cores: list[int], *settings: str) -> Ranks:
    """A rank on each of those cores, after their first step."""

    def make(metrics: Path) -> Command:
        pin = f'exec taskset -c $(({cores[0]} + RANK * {cores[-1] - cores[0]})) "$@"'
        return ["sh", "-c", pin, "sh", *work.muster(metrics, *settings)]

    return Ranks(stack, work, make, len(cores))


def cost(work: Workload, steps: int, cores: list[int], layout: str) -> None:
    print(f" {len(cores)} equal, with {layout}", flush=True)
    with ExitStack() as stack:
        sides = [pinned(stack, work, cores, layout, *more) for more in ((), (ANYWHERE,))]
        for _ in range(steps):
            for side in sides:
                side.step(None)
    usual, anywhere = (side.stepper.rows for side in sides)
    show("speed, over same_cluster's", ratios(usual, anywhere))
    if len(cores) > 1:
        show("bytes, likewise", ratios(anywhere, usual, "bytes"))


def summed_speeds(work: Workload) -> float:
    """Of two trainers that run at once, since a core is slower while the other is busy."""
    with ExitStack() as stack:
        fast, slow = (pinned(stack, work, [core], PLAIN) for core in (1, 0))
        with core_0_at_a_third(), ThreadPoolExecutor() as pool:
            slow_step = pool.submit(slow.step, None)
            fast_rate = statistics.mean(fast.step(None)["rate"] for _ in range(3))
            slow_rate = slow_step.result()["rate"]
    show("the slow one's time, over the other's", [fast_rate / slow_rate])
    return fast_rate + slow_rate


def slowed(work: Workload, steps: int, *settings: str) -> list[Row]:
    """Trainers can't take turns here, since a rank would take the time it was stopped for work."""
    with ExitStack() as stack:
        ranks = pinned(stack, work, [1, 0], PLAIN, *settings)
        with core_0_at_a_third():
            return [ranks.step(None) for _ in range(steps)]


def unequal(work: Workload, steps: int) -> None:
    print(" two unsharded, of which one slows to a third after the first step", flush=True)
    both = summed_speeds(work)
    even, rows = slowed(work, 2), slowed(work, SETTLING_STEPS + steps, ANYWHERE)
    for name, own in (("same_cluster", even), ("anywhere", rows[SETTLING_STEPS:])):
        show(f"{name}, of their summed speeds", (100 * row["rate"] / both for row in own), "%")
    taken = (f"{row['share_of_rank_1']:.0%}" for row in rows)
    print("  the slow one's share of the work, step by step:", *taken, flush=True)


def unequal_ranks(model: Path, steps: int, short: Workload) -> None:
    work = study_like(model, steps + SETTLING_STEPS)
    for cores, layout in (([0], PLAIN), ([1, 0], PLAIN), ([1, 0], SHARDED)):
        cost(work, steps, cores, layout)
    print(" and on single sentences:")
    cost(short, steps, [1, 0], SHARDED)
    unequal(work, steps)
