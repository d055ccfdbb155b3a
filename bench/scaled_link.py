"""Two ranks against one, over a link as slow beside a core as CloudLab's is beside a P100."""

import json
import os
import statistics
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from harness import BIN
from stepping import Link, Row, Stepper, show, stepper
from workloads import DATA, Command, Workload, useful_operations

P100_OPERATIONS = 7e12
CLOUDLAB_BYTES = 10e9 / 8
INT8 = "train.send_gradients=int8"
PLANNED = ({"shard": "none"}, {"shard": "vocabulary"}, {"pipeline": 2})


def study_like(model: Path, steps: int) -> Workload:
    """Runs of NTREX's sentences, so that a step has about 4,000 and 1,100 tokens."""
    english, german = (
        (DATA / f"parallel/ntrex.{name}.txt").read_text().splitlines() for name in ("eng", "deu")
    )
    file = model.parent / "runs.jsonl"
    with file.open("w") as out:
        for i in range(0, len(english) - 9, 9):
            row = {"source": " ".join(english[i : i + 9]), "target": " ".join(german[i : i + 2])}
            print(json.dumps(row), file=out)
    work = Workload(model, steps + 3, train=str(file))
    for side, name in enumerate(("source", "target")):
        show(f"{name} tokens in a step", (sum(len(e[side]) for e in s) for s in work.steps), "")
    return work


class Ranks:
    """On a link of their own, which is limited only after their first step."""

    def __init__(
        self, stack: ExitStack, work: Workload, make: Callable[[Path], Command], count: int = 2
    ) -> None:
        self.work = work
        self.link = stack.enter_context(Link())
        metrics = work.new_metrics()
        commands = self.link.ranks(make(metrics), 29500, count)
        log = metrics.parent.with_suffix(".log")
        self.stepper: Stepper = stack.enter_context(stepper(commands, metrics, log))

    def step(self, each_way: float | None) -> Row:
        if each_way:
            self.link.limit(2 * each_way)
        before = self.link.bytes_sent()
        row = self.stepper.step()
        row["bytes"] = (self.link.bytes_sent() - before) / 2
        row["rate"] = (
            useful_operations(self.work.steps[len(self.stepper.rows) - 1]) / row["seconds"]
        )
        return row


def against_one_rank(work: Workload, each_way: float, steps: int) -> float:
    """Returns one rank's operations a second, over its whole step."""
    with ExitStack() as stack:
        ddp = Ranks(stack, work, work.peer).step(None)["bytes"]
    with ExitStack() as stack:
        one = Ranks(stack, work, work.muster, count=1)
        exact = Ranks(stack, work, work.muster)
        compressed = Ranks(stack, work, lambda metrics: work.muster(metrics, INT8))
        # The last shows what two busy cores can do, which is less than twice what one can.
        turns = {
            "one": (one, None),
            "the default": (exact, each_way),
            "int8": (compressed, each_way),
        }
        turns["the default, with no limit on the link"] = (exact, 1e10)
        rows: dict[str, list[Row]] = {name: [] for name in turns}
        for _ in range(steps):
            for name, (ranks, speed) in turns.items():
                rows[name].append(ranks.step(speed))
    alone = [row["rate"] for row in rows.pop("one")]
    show("one rank", (rate / 1e9 for rate in alone), " GFLOP/s")
    for name, own in rows.items():
        print(f" {name}")
        show("speed", (row["rate"] / rate for row, rate in zip(own, alone, strict=True)))
        show("sent by a rank", (row["bytes"] / 1e6 for row in own), " MB")
        show("that over DDP's", (100 * row["bytes"] / ddp for row in own), "%")
    return statistics.median(alone)


def predicted(work: Workload, layout: dict[str, object], each_way: float, rate: float) -> float:
    flags = ["--ranks=2", "--device=cpu", "--memory=100GB", f"--speed={rate / 1e9:.0f}GFLOPS"]
    flags += [f"--network={each_way * 8e-6:.0f}Mbit", "-o", "json"]
    plan = json.loads(subprocess.check_output([BIN / "jobctl", "plan", work.job, *flags]))
    keys = {"shard": "none", "tensor": 1, "pipeline": 1} | layout
    [seconds] = [each["step_seconds"] for each in plan["layouts"] if keys.items() <= each.items()]
    return float(seconds)


def against_the_plan(
    work: Workload, layout: dict[str, object], each_way: float, rate: float
) -> None:
    with ExitStack() as stack:
        setting = f"parallel={json.dumps(layout)}"
        ranks = Ranks(stack, work, lambda metrics: work.muster(metrics, setting))
        for speed in (each_way, 4 * each_way):
            measured = statistics.mean(ranks.step(speed)["seconds"] for _ in range(2))
            name = f"{layout} at {speed * 8e-6:.0f} Mbit/s, {measured:.1f} s: the plan's over that"
            show(name, [predicted(work, layout, speed, rate) / measured])


def one_cores_products(work: Workload) -> float:
    """Operations a second in Muster's own, since on some processors MKL's are far slower."""
    metrics = work.new_metrics()
    command = list(map(str, work.muster(metrics, "train.steps=2", "profile.steps=2")))
    subprocess.run(
        command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, check=True
    )
    spans = json.loads(metrics.with_name("trace.json").read_text())["traceEvents"]
    micros: int = sum(each["dur"] for each in spans if each["name"] in ("product", "attention"))
    return useful_operations(work.steps[1]) / micros * 1e6


def scaled_link(model: Path, steps: int) -> None:
    work = study_like(model, max(2 * steps, 4))
    rate = one_cores_products(work)
    each_way = CLOUDLAB_BYTES * rate / P100_OPERATIONS
    show("a core's products", [rate / 1e9], " GFLOP/s")
    show("the link, each way", [each_way * 8e-6], " Mbit/s")
    reached = against_one_rank(work, each_way, steps)
    for layout in PLANNED:
        against_the_plan(work, dict(layout), each_way, reached)
