"""Trains the same models on the CPU with Muster and with Transformers, and prints the ratios.

The two take turns, a step each. A figure is the median over steps, with the least and the most.
It needs 24 GB of memory, and about an hour on two cores.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from fastest import documents, sparse_head
from harness import BATCH_SIZE, cluster, wait_until
from scaled_link import scaled_link
from stepping import Link, Row, Stepper, ratios, show, stepper
from translating import translating
from unequal_ranks import unequal_ranks
from workloads import (
    DATA,
    QUESTIONS,
    SMOL,
    TRANSLATION,
    Command,
    Workload,
    download,
    start,
    useful_operations,
    write_model,
    write_nllb,
)

PARTS = (
    "translation",
    "questions",
    "equal",
    "long",
    "documents",
    "sparse",
    "nllb",
    "link",
    "scaled",
    "anywhere",
    "generation",
    "ctranslate2",
    "start",
)


def best_gemm() -> float:
    """Operations a second, of the faster of MKL and oneDNN."""
    a, b, out = torch.randn(3, 3072, 3072)
    a_blocked, b_blocked = a.to_mkldnn(), b.to_mkldnn()
    products: tuple[Callable[[], object], ...] = (
        lambda: torch.mm(a, b, out=out),
        lambda: torch._C._nn.mkldnn_linear(a_blocked, b_blocked),
    )
    times = []
    for product in products * 2:
        begin = time.perf_counter()
        product()
        times.append(time.perf_counter() - begin)
    return 2 * 3072**3 / min(times)


def check_losses(work: Workload) -> None:
    """With no dropout, which the two draw differently. The second step shows the first's update."""
    with (
        start(work, work.muster, "model.dropout=0") as ours,
        start(work, work.peer, "--dropout=0") as peer,
    ):
        ours.step()
        peer.step()
    compare_losses(ours.rows, peer.rows)


def compare_losses(ours: list[Row], peer: list[Row]) -> None:
    error = max(abs(a["loss"] / b["loss"] - 1) for a, b in zip(ours, peer, strict=True))
    print(f"  losses differ by {error:.1e}", flush=True)
    if not error < 1e-4:
        sys.exit("the losses don't agree")


def race(work: Workload, steps: int, *peer_flags: str) -> list[Row]:
    gemm = []
    with start(work, work.muster) as ours, start(work, work.peer, *peer_flags) as peer:
        for _ in range(steps):
            gemm.append(best_gemm())
            ours.step()
            peer.step()
    print(f" against the peer {' '.join(peer_flags)}")
    show("speed", ratios(peer.rows, ours.rows))
    show(
        "Muster's real tokens a second",
        (row["tokens"] / row["seconds"] for row in ours.rows[1:]),
        "",
    )
    rates = [
        useful_operations(examples) / row["seconds"]
        for examples, row in zip(work.steps[1:], ours.rows[1:], strict=False)
    ]
    show(
        "useful operations, of the best GEMM just before",
        (100 * a / b for a, b in zip(rates, gemm, strict=True)),
        "%",
    )
    show("that GEMM", (rate / 1e9 for rate in gemm), " GFLOP/s")
    show("peak memory", ratios(ours.rows, peer.rows, "peak_memory_bytes")[-1:])
    show("Muster's peak memory", [ours.rows[-1]["peak_memory_bytes"] / 1e9], " GB")
    return ours.rows


def one_rank(work: Workload, options: argparse.Namespace, with_study: bool = True) -> None:
    check_losses(work)
    ours = race(work, options.steps)
    if options.compile:
        race(work, options.steps, "--compile")
    if with_study:
        # By itself, as it needs most of the memory.
        with start(work, work.peer, "--pad", "512", "128") as study:
            study.step()
        show("speed against the study's recipe", ratios(study.rows, ours))


def long_documents(folder: Path, options: argparse.Namespace) -> None:
    """SmolLM2-135M on one sequence of 4,096 tokens a step, where attention counts for most."""
    model = download(SMOL, folder / "smol")
    text = folder / "news.jsonl"
    text.write_text(json.dumps({"text": (DATA / "parallel/ntrex.eng.txt").read_text()}))
    lengths = {"min_target_tokens": 4000, "max_target_tokens": 4096}
    work = Workload(model, options.steps + 3, batch_size=1, train=str(text), **lengths)
    with start(work, work.muster) as ours, start(work, work.peer) as peer:
        for _ in range(options.steps):
            ours.step()
            peer.step()
    compare_losses(ours.rows[:2], peer.rows[:2])
    show("tokens in a step", (row["tokens"] for row in ours.rows), "")
    show("speed", ratios(peer.rows, ours.rows))
    show("peak memory", ratios(ours.rows, peer.rows, "peak_memory_bytes")[-1:])
    show("Muster's peak memory", [ours.rows[-1]["peak_memory_bytes"] / 1e9], " GB")


def nllb(folder: Path, options: argparse.Namespace) -> None:
    """One after the other, since the two don't fit in memory together."""
    model = write_nllb(folder / "nllb")
    work = Workload(model, options.steps + 3, train=TRANSLATION, source_language="eng")

    def run(steps: int, make: Callable[..., Command], *flags: str) -> list[Row]:
        with start(work, make, *flags) as side:
            for _ in range(steps):
                side.step()
        return side.rows

    compare_losses(run(1, work.muster, "model.dropout=0"), run(1, work.peer, "--dropout=0"))
    ours = run(options.steps, work.muster)
    show("Muster's real tokens a second", (row["tokens"] / row["seconds"] for row in ours[1:]), "")
    show("Muster's peak memory", [ours[-1]["peak_memory_bytes"] / 1e9], " GB")
    for flags in [[], ["--compile"]][: 1 + options.compile]:
        peer = run(options.steps, work.peer, *flags)
        print(" against the peer", *flags)
        show("speed", ratios(peer, ours))
        show("peak memory", ratios(ours, peer, "peak_memory_bytes")[-1:])


def slow_link(work: Workload, steps: int) -> None:
    """One after the other, since four ranks don't fit in memory."""

    def run(
        link: Link, make: Callable[..., Command], port: int, prepare: Callable[[Stepper], None]
    ) -> list[Row]:
        metrics = work.new_metrics()
        with stepper(link.ranks(make(metrics), port), metrics, work.folder / "log") as ranks:
            prepare(ranks)
            for _ in range(steps):
                before = link.bytes_sent()
                row = ranks.step()
                row["bytes"] = (link.bytes_sent() - before) / 2
        return ranks.rows[-steps - 1 :]

    def calibrate(peer: Stepper) -> None:
        # The peer hides some of the wire's time behind its backward pass, so that is added on.
        traffic = 2 * (work.model / "model.safetensors").stat().st_size
        wire_seconds = peer.rows[0]["busy_seconds"]
        link.limit(traffic / wire_seconds)
        row = peer.step()
        wire_seconds += 2 * row["busy_seconds"] - row["seconds"]
        link.limit(traffic / wire_seconds)
        show("the link, each way", [traffic / 2 / wire_seconds * 8e-9], " Gbit/s")

    def keep_in_step(ranks: Stepper) -> None:
        ranks.step()

    with Link() as link:
        peer = run(link, work.peer, 29500, calibrate)
        ours = run(
            link, lambda metrics: work.muster(metrics, "parallel.shard=none"), 29501, keep_in_step
        )
        sharded = run(
            link,
            lambda metrics: work.muster(metrics, "parallel.shard=vocabulary"),
            29502,
            keep_in_step,
        )
    show(
        "the peer's time spent communicating",
        (100 - 100 * row["busy_seconds"] / row["seconds"] for row in peer[1:]),
        "%",
    )
    for name, rows in (("", ours), (" with the vocabulary sharded", sharded)):
        show("speed" + name, ratios(peer, rows))
        show("bytes sent by a rank" + name, ratios(rows, peer, "bytes"))
        show("  that is", (row["bytes"] / 1e6 for row in rows[1:]), " MB")


def generation(work: Workload, steps: int) -> None:
    """Of 32 tokens for each of 16 sources, the same ones every time."""
    speeds = []
    work.steps_file.write_text(json.dumps(work.steps[:1] * (steps + 1)))
    settings = (
        "kind=generate",
        "generation.beams=4",
        "generation.max_tokens=32",
        "generation.examples=16",
    )
    with (
        cluster(work.folder / "cluster", workers=1) as local,
        start(work, work.peer, "--generate=32") as peer,
    ):
        for _ in range(steps):
            job = local.submit(work.job, *settings)
            local.jobctl("wait", job)
            tokens = local.json("status", job)["result"]["test"]["tokens"]
            [report] = local.json("report", job)
            row = peer.step()
            speeds.append((tokens / report["generation_seconds"], row["tokens"] / row["seconds"]))
    show("speed", (ours / theirs for ours, theirs in speeds))
    show("Muster's tokens a second", (ours for ours, _ in speeds), "")


def first_step(work: Workload, rounds: int) -> None:
    def under_torchrun(metrics: Path) -> Command:
        launcher = [
            "-m",
            "torch.distributed.run",
            "--rdzv-backend=c10d",
            "--rdzv-endpoint=127.0.0.1:0",
            "--local-addr=127.0.0.1",
        ]
        return [sys.executable, *launcher, *work.peer(metrics)[1:]]

    work.steps_file.write_text(json.dumps(work.steps[:1]))
    times = []
    with cluster(work.folder / "cluster", workers=1) as local:

        def submit() -> float:
            begin = time.perf_counter()
            job = local.submit(work.job)
            wait_until(lambda: local.json("status", job)["step"], 0.1)
            seconds = time.perf_counter() - begin
            local.jobctl("cancel", job)
            return seconds

        submit()  # Fills the caches.
        for _ in range(rounds):
            with start(work, under_torchrun) as peer:
                peer.signal(signal.SIGCONT)  # So that torchrun sees its worker out.
                peer.processes[0].wait()
            times.append((submit(), peer.rows[0]["seconds"]))
    show("sooner than torchrun", (theirs / ours for ours, theirs in times))
    show("Muster's time", (ours for ours, _ in times), " s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--data", default=TRANSLATION, help="in place of the translation workload")
    parser.add_argument("--steps", type=int, default=4, help="timed ones, after the first")
    parser.add_argument("--compile", action="store_true", help="also race torch.compile")
    parser.add_argument("--lines", type=int, default=2000, help="the most to translate")
    options = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    data = options.data if options.data == TRANSLATION else str(Path(options.data).resolve())
    equal = {f"{end}_{side}_tokens": 32 for end in ("min", "max") for side in ("source", "target")}
    with tempfile.TemporaryDirectory() as folder:
        model = write_model(Path(folder) / "model")

        def work(train: str = data, **keys: object) -> Workload:
            return Workload(model, options.steps + 3, BATCH_SIZE, train=train, **keys)

        parts = {
            "translation": lambda: one_rank(work(), options),
            "questions": lambda: one_rank(work(QUESTIONS), options),
            "equal": lambda: one_rank(work(data, **equal), options, with_study=False),
            "long": lambda: long_documents(Path(folder), options),
            "documents": lambda: documents(Path(folder), options.steps, options.compile),
            "sparse": lambda: sparse_head(Path(folder), options.steps, options.compile),
            "nllb": lambda: nllb(Path(folder), options),
            "link": lambda: slow_link(work(), options.steps),
            "scaled": lambda: scaled_link(model, options.steps),
            "anywhere": lambda: unequal_ranks(model, options.steps, work()),
            "generation": lambda: generation(work(), options.steps),
            "ctranslate2": lambda: translating(Path(folder), options.lines),
            "start": lambda: first_step(work(), options.steps),
        }
        for name in options.only:
            print(name, flush=True)
            parts[name]()


if __name__ == "__main__":
    main()
