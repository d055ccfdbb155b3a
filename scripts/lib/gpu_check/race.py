"""Muster's step against Transformers', on the same random tokens and with random weights."""

import importlib.util
import json
import random
import statistics
import subprocess
import sys
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from .setting import ROOT, Command, Failure, Setting, Skip

WARM_UP_STEPS = 3
PEER_FLAGS = {"fp32": [], "tf32": ["--tf32"], "bf16-mixed": ["--bf16"]}
Steps = list[list[list[list[int]]]]


@dataclass(frozen=True)
class Shape:
    """In the order that `muster-device-check steps` takes."""

    family: str
    vocabulary: int
    width: int
    heads: int
    key_heads: int
    head_width: int
    feed_forward_width: int
    layers: int

    def config(self) -> dict[str, Any]:
        if self.family == "mt5":
            keys = ["d_model", "num_heads", "", "d_kv", "d_ff", "num_layers"]
            own: dict[str, Any] = {"decoder_start_token_id": 0}
        else:
            keys = ["hidden_size", "num_attention_heads", "num_key_value_heads", "head_dim"]
            keys += ["intermediate_size", "num_hidden_layers"]
            own = {"tie_word_embeddings": True}
        pairs = zip(["model_type", "vocab_size", *keys], astuple(self), strict=True)
        return {key: value for key, value in pairs if key} | own


SHAPES = {
    "mT5-small": Shape("mt5", 250112, 512, 6, 6, 64, 1024, 8),
    # Llama 3.2's, with the vocabulary that a swap gives it.
    "Llama 1B": Shape("llama", 32768, 2048, 32, 8, 64, 8192, 16),
}


def random_steps(shape: Shape, memory: float, longest: bool = False) -> Steps:
    draw = random.Random(0)

    def text(most: int, even: bool) -> list[int]:
        return draw.choices(range(3, shape.vocabulary), k=most if even else draw.randint(8, most))

    if shape.family == "mt5":
        source, target, count = (512, 128, 20) if memory else (32, 16, 2)
        return [
            [[text(source, longest), text(target, longest)] for _ in range(16)]
            for _ in range(WARM_UP_STEPS + count)
        ]
    if 0 < memory < 30e9:
        raise Skip("its weights and AdamW's state need a card of 30 GB")
    documents, length = (4, 2048) if memory > 70e9 else (2, 1024 if memory else 32)
    return [[[[1], text(length - 1, True)] for _ in range(documents)] for _ in range(8)]


class Race:
    def __init__(self, setting: Setting, model: str, precision: str, longest: bool = False) -> None:
        self.setting, self.precision = setting, precision
        self.name = f"{model} in {precision}" + (", every text at full length" if longest else "")
        self.shape = SHAPES[model]
        self.longest = longest
        self.folder = setting.scratch / self.name
        self.own_seconds: float | None = None
        if not setting.cards:
            self.shape = replace(self.shape, vocabulary=500, width=64, feed_forward_width=96)
            self.shape = replace(self.shape, layers=1)
            self.name += ", shrunk for the CPU"

    def write_inputs(self) -> None:
        card = torch.cuda.get_device_properties(0) if self.setting.cards else None
        if card and card.major < 8 and self.precision in ("tf32", "bf16", "bf16-mixed"):
            raise Skip(f"this card has no {self.precision}")
        steps = random_steps(self.shape, card.total_memory if card else 0, self.longest)
        self.folder.mkdir()
        (self.folder / "config.json").write_text(json.dumps(self.shape.config()))
        (self.folder / "steps.json").write_text(json.dumps(steps))
        with (self.folder / "steps.txt").open("w") as file:
            for examples in steps:
                for text in (text for example in examples for text in example):
                    print(*text, file=file)
                print(file=file)

    def run(self, command: Command) -> str:
        try:
            return self.setting.output_of(command, self.setting.seconds_left() - 2)
        except subprocess.TimeoutExpired:
            raise Skip("the phase's time ran out") from None

    def time_muster(self) -> str:
        self.write_inputs()
        steps = [self.setting.device_check, self.setting.device(0), "steps"]
        return self.run([*steps, self.folder / "steps.txt", self.precision, *astuple(self.shape)])

    def time_peer(self, compiled: bool) -> str:
        if importlib.util.find_spec("transformers") is None:
            raise Skip("Transformers isn't installed")
        if not self.folder.exists():
            raise Skip("as for Muster")
        metrics: Path = self.folder / f"peer-{compiled}.jsonl"
        flags = ["--random", f"--device={'cuda' if self.setting.cards else 'cpu'}"]
        flags += PEER_FLAGS[self.precision] + ["--compile"] * compiled
        files = [self.folder, self.folder / "steps.json", metrics]
        self.run([sys.executable, ROOT / "bench/train_peer.py", *files, *flags])
        return metrics.read_text()

    def enter(self, runner: str) -> None:
        name = f"{self.name}, {runner}"
        try:
            lines = self.time_muster() if runner == "Muster" else self.time_peer("compil" in runner)
        except (Skip, Failure) as error:
            self.setting.record(
                name, "skipped" if isinstance(error, Skip) else "failed", str(error)
            )
            return
        rows = [json.loads(line) for line in lines.splitlines() if line.startswith("{")]
        times = sorted(row["step_seconds"] for row in rows[WARM_UP_STEPS:])
        mean, peak = statistics.mean(times), rows[-1]["peak_memory_bytes"]
        figures = {"step_seconds": mean, "range": [times[0], times[-1]], "peak_memory_bytes": peak}
        summary = f"{1e3 * mean:.0f} ms a step ({1e3 * times[0]:.0f} to {1e3 * times[-1]:.0f})"
        summary += f", at most {peak / 1e9:.1f} GB"
        if runner == "Muster":
            self.own_seconds = mean
        elif self.own_seconds:
            figures["muster_speedup"] = mean / self.own_seconds
            summary += f"; Muster is {figures['muster_speedup']:.2f}× as fast"
        self.setting.record(name, "passed", summary, **figures)


def race(setting: Setting) -> None:
    """What matters most goes first. Compiling takes minutes, so it gets what time is left."""
    races = [Race(setting, model, each) for each in ("fp32", "bf16-mixed") for model in SHAPES]
    for each in races:
        each.enter("Muster")
        each.enter("Transformers")
    coarse = Race(setting, "mT5-small", "tf32")
    coarse.enter("Muster")
    coarse.enter("Transformers")
    Race(setting, "mT5-small", "fp16-mixed").enter("Muster")
    Race(setting, "mT5-small", "fp32", longest=True).enter("Muster")
    Race(setting, "Llama 1B", "bf16").enter("Muster")
    for each in reversed(races) if setting.cards else []:
        each.enter("Transformers compiled")
