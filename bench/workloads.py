"""The model and the jobs of bench/train, for Muster and for its peer."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from harness import BATCH_SIZE, BIN, MT5_SMALL, ROOT
from huggingface_hub import snapshot_download
from safetensors.torch import save_file
from stepping import Stepper, stepper
from transformers import AutoConfig, AutoModelForSeq2SeqLM, MT5Config, MT5ForConditionalGeneration

DATA = Path(os.environ.get("MUSTER_TEST_DATA", ROOT.parent / "shared/data"))
TRANSLATION = f"{DATA}/parallel/ntrex.eng.txt -> {DATA}/parallel/ntrex.*.txt"
QUESTIONS = str(DATA / "instruct/xquad_10lang.jsonl")
FLAN = "google/flan-t5-small"
SMOL = "HuggingFaceTB/SmolLM2-135M"
Command = list[object]


def download(name: str, folder: Path) -> Path:
    snapshot_download(name, local_dir=folder, allow_patterns=["*.json", "*.safetensors"])
    return folder


def write_weights(folder: Path, shape: dict[str, int] = MT5_SMALL) -> None:
    """Random ones, with a head of its own, and their config."""
    torch.manual_seed(0)
    config = MT5Config(**shape, decoder_start_token_id=0)
    weights = MT5ForConditionalGeneration(config).state_dict()
    weights = {name: value for name, value in weights.items() if "embed_tokens" not in name}
    weights["lm_head.weight"] = torch.randn_like(weights["shared.weight"]) * config.d_model**-0.5
    config.save_pretrained(folder)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def write_model(folder: Path, shape: dict[str, int] = MT5_SMALL) -> Path:
    """With the tests' stand-in for mT5's tokenizer."""
    sys.path.append(str(ROOT / "tests"))
    importlib.import_module("support.mt5").write_config_and_tokenizer(folder)
    write_weights(folder, shape)
    return folder


def write_nllb(folder: Path) -> Path:
    """NLLB-600M's shape, with random weights and the tests' stand-in for its tokenizer."""
    sys.path.append(str(ROOT / "tests"))
    importlib.import_module("support.nllb").write_config_and_tokenizer(folder, DATA)
    torch.manual_seed(0)
    AutoModelForSeq2SeqLM.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    return folder


def useful_operations(examples: list[list[list[int]]]) -> float:
    """Floating-point operations of a step's products, forwards and backwards, with no padding."""
    width, inner = MT5_SMALL["d_model"], MT5_SMALL["d_kv"] * MT5_SMALL["num_heads"]
    feed_forward = 3 * width * MT5_SMALL["d_ff"]
    total = 0.0
    for source, target in (map(len, example) for example in examples):
        layer = (source + target) * (6 * width * inner + feed_forward)
        layer += inner * (2 * source * source + target * target + 2 * source * target)
        total += MT5_SMALL["num_layers"] * layer + target * width * MT5_SMALL["vocab_size"]
    return 6 * total


class Workload:
    """One job. The peer gets the token ids of Muster's own batches."""

    def __init__(
        self, model: Path, steps: int, batch_size: int = BATCH_SIZE, **data: object
    ) -> None:
        self.model = model
        self.folder = Path(tempfile.mkdtemp(dir=model.parent))
        self.job = self.folder / "job.yaml"
        job = {
            "model": {"from": str(model)},
            "data": {"validation": 0, "max_source_tokens": 512, "max_target_tokens": 128, **data},
            "train": {"steps": steps, "batch_size": batch_size, "learning_rate": 5e-5}
            | {"schedule": "constant", "warmup_steps": 0},
            "checkpoint": {"every": "1000000 steps"},
        }
        self.job.write_text(json.dumps(job))
        probe = [str(BIN / "muster-probe"), "batches", str(self.job)]
        self.steps: Any = json.loads(subprocess.check_output(probe, stderr=subprocess.DEVNULL))
        self.steps_file = self.folder / "steps.json"
        self.steps_file.write_text(json.dumps(self.steps))

    def new_metrics(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder)) / "metrics.jsonl"

    def muster(self, metrics: Path, *overrides: str) -> Command:
        flags = [f"--set={each}" for each in overrides]
        return [BIN / "muster-trainer", "run", self.job, "--output", metrics.parent, *flags]

    def peer(self, metrics: Path, *flags: str) -> Command:
        script = ROOT / "bench/train_peer.py"
        return [sys.executable, script, self.model, self.steps_file, metrics, *flags]


def start(
    work: Workload, make: Callable[..., Command], *extra: str
) -> AbstractContextManager[Stepper]:
    metrics = work.new_metrics()
    return stepper([make(metrics, *extra)], metrics, metrics.parent.with_suffix(".log"))
