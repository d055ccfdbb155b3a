"""LoRA on a base in four bits fits models on a simulated P100 that would otherwise need several."""

import json
import math
import struct

import pytest
import torch
import transformers

from support import llama, nllb
from support.needs import shared_data
from support.programs import run, set_flags

pytestmark = pytest.mark.slow

RUNTIME_BYTES = 800e6  # What the planner allows for CUDA itself.
SETTINGS = (
    "model.lora={rank: 16, export: adapter}",
    *("train.activation_checkpointing=true", "train.steps=2", "train.batch_size=1"),
    *("data.validation=0", "data.max_source_tokens=1024", "data.max_target_tokens=1024"),
)


def write_zeros(folder, kind):
    """A file of the model's size in bfloat16, which takes no room on disk."""
    with torch.device("meta"):
        model = kind.from_config(transformers.AutoConfig.from_pretrained(folder))
    header, size = {}, 0
    for name, weight in model.named_parameters():
        span = [size, size := size + 2 * math.prod(weight.shape)]
        header[name] = {"dtype": "BF16", "shape": list(weight.shape), "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + size)
    return size // 2


def mistral(folder):
    model = llama.write_model(folder / "model")
    (model / "config.json").write_text(json.dumps({"model_type": "mistral", "eos_token_id": 1}))
    assert write_zeros(model, transformers.AutoModelForCausalLM) == 7_241_732_096
    rows = [{"text": " ".join(llama.sentences(200))}]
    return llama.write_job(folder, model, rows), ("data.min_target_tokens=1000",)


def nllb_3b(folder):
    model = nllb.write_config_and_tokenizer(folder / "model", shared_data())
    sizes = {f"{side}_layers": 24 for side in ("encoder", "decoder")} | {"d_model": 2048}
    sizes |= {f"{side}_ffn_dim": 8192 for side in ("encoder", "decoder")}
    (model / "config.json").write_text(json.dumps(nllb.CONFIG | sizes))
    assert write_zeros(model, transformers.AutoModelForSeq2SeqLM) == pytest.approx(3.3e9, rel=0.02)
    text = " ".join(llama.sentences(200))
    job = llama.write_job(folder, model, [{"source": text, "target": text}])
    return job, ("data.source_language=eng_Latn", "data.target_language=deu_Latn")


@pytest.mark.parametrize("write", [mistral, nllb_3b])
def test_it_fits_one_card_only_in_nf4(write, gpu, tmp_path):
    job, own = write(tmp_path)
    flags = ["--output", tmp_path / "full", *set_flags((*SETTINGS, *own))]
    refusal = run(gpu.programs / "muster-trainer", "run", job, *flags, check=False)
    assert "can't fit" in refusal.stderr
    assert "model.lora.base: nf4" in refusal.stderr

    settings = (*SETTINGS, *own, "model.lora.base=nf4")
    trained = gpu.train(job, tmp_path / "out", *settings)
    peak = trained.counts["peak_bytes"]
    print(f"{write.__name__}: {trained.metrics[0]['tokens']} tokens, {peak / 1e9:.2f} GB")
    assert trained.metrics[0]["tokens"] >= 1000
    assert peak + RUNTIME_BYTES < 12e9
    card = ["--ranks=1", "--memory=12GB", "-o", "json"]
    plan = json.loads(run("jobctl", "plan", job, *set_flags(settings), *card).stdout)
    assert plan["layouts"][0]["memory_bytes"] == pytest.approx(peak + RUNTIME_BYTES, rel=0.15)
