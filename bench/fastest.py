"""Muster against Transformers where each may choose its precision, and Muster its sparse head."""

import json
import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import torch
from harness import MT5_SMALL
from safetensors.torch import load_file, save_file
from stepping import Row, ratios, show
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
from workloads import DATA, FLAN, SMOL, Workload, download, start

PRECISIONS = ("fp32", "bf16-mixed", "bf16")
PEER_PRECISIONS = ((), ("--bf16",), ("--pure-bf16",))


def mean_probabilities(model: Path) -> torch.Tensor:
    english, *others = (
        (DATA / f"parallel/ntrex.{name}.txt").read_text().splitlines()[::100]
        for name in ("eng", "deu", "fra", "spa")
    )
    batch = AutoTokenizer.from_pretrained(model)(
        english * len(others),
        text_target=[line for lines in others for line in lines],
        padding=True,
        return_tensors="pt",
    )
    with torch.no_grad():
        logits: torch.Tensor = AutoModelForSeq2SeqLM.from_pretrained(model)(**batch).logits
    return logits[batch["labels"] != 0].softmax(1).mean(0)


def widened_flan(folder: Path) -> Path:
    """Flan-T5-small with as many rows as mT5-small, whose body it has.

    Random weights give a flat softmax, so the new rows are copies of the quarter of its rows
    that it finds least likely in some translations, with noise of a tenth of their spread.
    """
    download(FLAN, folder)
    weights = load_file(folder / "model.safetensors")
    torch.manual_seed(0)
    config = json.loads((folder / "config.json").read_text())
    rare = mean_probabilities(folder).argsort()[: config["vocab_size"] // 4]
    chosen = rare[torch.randint(len(rare), [MT5_SMALL["vocab_size"] - config["vocab_size"]])]
    for name in ("shared.weight", "lm_head.weight"):
        copies = weights[name][chosen]
        noise = torch.randn_like(copies) * copies.std(0) / 10
        weights[name] = torch.cat([weights[name], copies + noise])
    weights = {name: value for name, value in weights.items() if "embed_tokens" not in name}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(
        json.dumps(config | {"vocab_size": MT5_SMALL["vocab_size"]})
    )
    return folder


def median_seconds(rows: list[Row]) -> float:
    return statistics.median(row["seconds"] for row in rows[1:])


def fastest_of_ours(work: Workload, steps: int, choices: Sequence[Sequence[str]]) -> Sequence[str]:
    times = []
    for settings in choices:
        with start(work, work.muster, *settings) as ours:
            for _ in range(steps):
                ours.step()
        show(f"Muster with {', '.join(settings)}", (row["seconds"] for row in ours.rows[1:]), " s")
        if "head_kept" in ours.rows[0]:
            show("  logits kept", (100 * row["head_kept"] for row in ours.rows), "%")
        times.append(median_seconds(ours.rows))
    return choices[times.index(min(times))]


def against_each_peer(work: Workload, steps: int, settings: Sequence[str], compiles: bool) -> None:
    print(" Muster's fastest has", ", ".join(settings))
    compiled = [(*each, "--compile") for each in PEER_PRECISIONS if compiles]
    for flags in (*PEER_PRECISIONS, *compiled):
        with ExitStack() as stack:
            ours = stack.enter_context(start(work, work.muster, *settings))
            peer = stack.enter_context(start(work, work.peer, "--keep-memory", *flags))
            for _ in range(steps):
                ours.step()
                peer.step()
        name = f"speed against the peer {' '.join(flags)}, at {median_seconds(peer.rows):.2f} s"
        show(name, ratios(peer.rows, ours.rows))


def documents(folder: Path, steps: int, compiles: bool) -> None:
    """SmolLM2-135M on two documents of 1,024 tokens a step."""
    text = folder / "news.jsonl"
    text.write_text(json.dumps({"text": (DATA / "parallel/ntrex.eng.txt").read_text()}))
    lengths = {"min_target_tokens": 1000, "max_target_tokens": 1024}
    work = Workload(download(SMOL, folder / "smol"), steps + 3, 2, train=str(text), **lengths)
    choices = [[f"train.precision={each}"] for each in PRECISIONS]
    against_each_peer(work, steps, fastest_of_ours(work, steps, choices), compiles)


def sparse_head(folder: Path, steps: int, compiles: bool) -> None:
    """English into the three other languages that Flan-T5's tokenizer can spell."""
    pairs = f"{DATA}/parallel/ntrex.eng.txt -> {DATA}/parallel/ntrex.{{deu,fra,spa}}.txt"
    work = Workload(widened_flan(folder / "widened"), steps + 3, train=pairs)
    choices = [
        [f"train.precision={each}", f"train.head={head}"]
        for head in ("exact", "sparse")
        for each in PRECISIONS
    ]
    against_each_peer(work, steps, fastest_of_ours(work, steps, choices), compiles)
