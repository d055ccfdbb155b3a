"""What each optional trade changes, and what it must leave alone."""

import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from support import mt5
from support.needs import hub_file, shared_data
from support.programs import read_lines, run, train, write_lines
from support.reference import Reference, probe
from support.tiny import CONFIG, TinyJob


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    return train(TinyJob(folder).file, folder / "out")


@pytest.mark.parametrize("setting", ["train.activation_checkpointing=true", "profile.steps=2-3"])
def test_the_same_bits(setting, plain, tiny, tmp_path):
    assert (
        train(tiny.file, tmp_path / "out", setting).result["weights_sha256"]
        == plain.result["weights_sha256"]
    )


@pytest.mark.parametrize(
    ("setting", "ranks", "tolerance"),
    [
        ("train.precision=bf16-mixed", 1, 2e-2),
        ("train.precision=fp16-mixed", 1, 3e-3),
        ("train.send_gradients=bf16", 2, 3e-3),
        ("train.send_gradients=int8", 2, 2e-2),
    ],
)
def test_sixteen_bits_round_and_no_more(setting, ranks, tolerance, plain, tiny, tmp_path):
    rounded = train(tiny.file, tmp_path / "out", setting, ranks=ranks)
    assert rounded.losses == pytest.approx(plain.losses, rel=tolerance)
    assert rounded.losses != pytest.approx(plain.losses, rel=2e-6)
    assert rounded.metrics[0]["grad_norm"] == pytest.approx(
        plain.metrics[0]["grad_norm"], rel=tolerance
    )


@pytest.mark.parametrize(
    ("enlarged", "factor", "logged"),
    [
        ("DenseReluDense.wo", 1e6, "finished"),
        ("lm_head", 100, "overflowed fp16; repeating"),
        ("SelfAttention.o", 1e6, "may overflow fp16"),
    ],
)
def test_fp16_with_large_values(enlarged, factor, logged, plain, tiny, tmp_path):
    """Feed-forward layers are spared, gradients are scaled down, and the rest is refused."""
    weights = load_file(plain.model / "model.safetensors")
    save_file(
        {name: value * (factor if enlarged in name else 1) for name, value in weights.items()},
        tiny.model / "model.safetensors",
    )
    settings = ("model.init=pretrained", "train.steps=3")
    flags = [f"--set={each}" for each in (*settings, "train.precision=fp16-mixed")]
    result = run(
        "muster-trainer", "run", tiny.file, "--output", tmp_path / "half", *flags, check=False
    )
    assert logged in result.stderr
    assert result.returncode == (2 if "may overflow" in logged else 0)
    if result.returncode == 0:
        losses = [row["loss"] for row in read_lines(tmp_path / "half/metrics.jsonl")]
        assert losses == pytest.approx(
            train(tiny.file, tmp_path / "full", *settings).losses, rel=1e-2
        )


def flan_tokenizer(folder, *names):
    for name in names:
        shutil.copy(hub_file("google/flan-t5-small", name), folder)
    return {"model_type": "t5", "vocab_size": 32128, "tie_word_embeddings": False}


def saved_again(folder):
    transformers.AutoTokenizer.from_pretrained("google/flan-t5-small").save_pretrained(folder)
    return flan_tokenizer(folder)


def mt5_tokenizer(folder):
    mt5.write_config_and_tokenizer(folder)
    return {"vocab_size": 250112}


@pytest.mark.slow_except("both files")
@pytest.mark.parametrize(
    "install",
    [
        lambda folder: flan_tokenizer(
            folder, "spiece.model", "tokenizer.json", "tokenizer_config.json"
        ),
        saved_again,
        mt5_tokenizer,
    ],
    ids=["both files", "tokenizer.json", "spiece.model"],
)
def test_a_trimmed_model_is_the_same_on_the_pieces_that_it_keeps(install, tiny, tmp_path):
    shutil.rmtree(tiny.model)
    tiny.model.mkdir()
    config = {**CONFIG, **install(tiny.model)}
    (tiny.model / "config.json").write_text(json.dumps(config))
    english, german = (
        (shared_data() / f"parallel/ntrex.{name}.txt").read_text().splitlines()[:60]
        for name in ("eng", "deu")
    )
    rows = [{"source": a, "target": b} for a, b in zip(english, german, strict=True)]
    write_lines(tiny.data, rows)
    whole = train(tiny.file, tmp_path / "whole", "train.steps=1")
    settings = (
        f"model.from={whole.model}",
        "model.init=pretrained",
        "model.trim_vocabulary=true",
        "train.steps=1",
    )
    ours = train(
        tiny.file, tmp_path / "out", *settings, "data.test=validation", "generation.max_tokens=5"
    )

    before, after = Reference(whole.model, rows), Reference(ours.model, rows)
    assert len(after.tokenizer) == after.model.config.vocab_size < 2500
    held_out = probe("plan", tiny.file)["validation"]
    trained = [row for place, row in enumerate(rows) if place not in held_out]
    for text in (row[side] for row in trained for side in ("source", "target")):
        assert after.tokenizer.tokenize(text) == before.tokenizer.tokenize(text)
    # The first step's rate is zero, so the rows that are kept haven't moved.
    old_ids, new_ids = (each.tokenizer(trained[0]["target"]).input_ids for each in (before, after))
    for name in ("shared", "lm_head"):
        assert torch.equal(
            getattr(after.model, name).weight[new_ids], getattr(before.model, name).weight[old_ids]
        )
    assert after.loss(held_out) == pytest.approx(ours.result["validation_loss"], rel=1e-5)
    first = ours.predictions[0]
    written = after.model.generate(
        **after.tokenizer(first["source"], return_tensors="pt"), max_new_tokens=5
    )
    assert after.tokenizer.decode(written[0], skip_special_tokens=True) == first["prediction"]
    assert after.tokenizer.unk_token_id not in after.tokenizer("Quixotic zyzzyva!").input_ids


def test_label_smoothing_is_pytorchs_and_the_loss_stays_plain(plain, tiny, tmp_path):
    settings = [f"model.from={plain.model}", "model.init=pretrained", "model.dropout=0"]
    settings.append("train.label_smoothing=0.2")
    ours = train(tiny.file, tmp_path / "out", *settings)
    steps = probe("plan", tiny.file, overrides=settings)["steps"]
    theirs = Reference(plain.model, read_lines(tiny.data)).train(steps, 0.003, 2, smoothing=0.2)
    for key in ("loss", "grad_norm"):
        expected = pytest.approx([row[key] for row in theirs], rel=1e-4)
        assert [row[key] for row in ours.metrics] == expected
