"""Small random models of every variant train as they do in Transformers."""

import json

import pytest
import torch

from support.programs import read_lines, train, write_lines
from support.reference import Reference, assert_logits_close, muster_logits, probe, random_weights
from support.tiny import CONFIG

PRETRAINED = ("model.init=pretrained", "model.dropout=0")


def install(tiny, tied=False, **changes):
    config = {**CONFIG, **changes}
    (tiny.model / "config.json").write_text(json.dumps(config))
    torch.save(random_weights(config, tied), tiny.model / "pytorch_model.bin")


def assert_trains_alike(tiny, scratch, overrides=(), **settings):
    overrides = (*PRETRAINED, *overrides)
    plan = probe("plan", tiny.file, overrides=overrides)
    rows = read_lines(tiny.data)
    reference = Reference(tiny.model, rows)
    assert_logits_close(
        muster_logits(tiny.file, scratch, overrides), reference.logits(plan["steps"][0])
    )
    ours = train(tiny.file, scratch / "out", *overrides)
    theirs = reference.train(plan["steps"], **{"rate": 0.003, "warmup": 2, **settings})
    for key, tolerance in (("loss", 1e-4), ("grad_norm", 1e-3), ("learning_rate", 1e-9)):
        expected = pytest.approx([row[key] for row in theirs], rel=tolerance)
        assert [row[key] for row in ours.metrics] == expected
    exported = Reference(ours.model, rows)
    assert exported.is_tied() == reference.is_tied()
    assert exported.loss(plan["validation"]) == pytest.approx(
        ours.result["validation_loss"], rel=1e-5
    )


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"tied": True},
        {"tie_word_embeddings": True},  # As Transformers 5 writes it, whatever the tensors say.
        {"model_type": "t5", "tied": True},
        {"model_type": "t5", "tied": True, "tie_word_embeddings": False},
        {"model_type": "t5", "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
        {"model_type": "t5", "tie_word_embeddings": True, "scale_decoder_outputs": False},
        {"feed_forward_proj": "gated-silu", "num_decoder_layers": 3, "num_heads": 1, "d_kv": 5},
        {
            "feed_forward_proj": "gelu",
            "relative_attention_num_buckets": 8,
            "relative_attention_max_distance": 20,
        },
    ],
    ids=str,
)
def test_variants(variant, tiny, tmp_path):
    install(tiny, **variant)
    assert_trains_alike(tiny, tmp_path)


@pytest.mark.slow_except("5-linear", "0-cosine", "5-constant", "5-inverse_sqrt")
@pytest.mark.parametrize("schedule", ["linear", "cosine", "constant", "inverse_sqrt"])
@pytest.mark.parametrize("warmup", [0, 5])
def test_schedules(schedule, warmup, tiny, tmp_path):
    install(tiny)
    overrides = [f"train.schedule={schedule}", f"train.warmup_steps={warmup}"]
    assert_trains_alike(tiny, tmp_path, overrides, schedule=schedule, warmup=warmup)


def test_accumulation_with_strong_decay_and_no_clipping(tiny, tmp_path):
    install(tiny)
    overrides = ["train.micro_batch_tokens=1", "train.weight_decay=5", "train.clip_norm=0"]
    assert_trains_alike(tiny, tmp_path, overrides, weight_decay=5, clip=0)


def test_sequences_longer_than_the_last_position_bucket(tiny, tmp_path):
    install(tiny)
    rows = read_lines(tiny.data)[:20]
    write_lines(
        tiny.data, [{"source": row["source"] * 12, "target": row["target"] * 15} for row in rows]
    )
    assert_trains_alike(tiny, tmp_path, ["train.steps=5"])


@pytest.mark.parametrize("tied", [False, True])
def test_adafactor(tied, tiny, tmp_path):
    install(tiny, tied)
    overrides = ["train.optimizer=adafactor", "train.weight_decay=0.5"]
    assert_trains_alike(tiny, tmp_path, overrides, adafactor=True, weight_decay=0.5)


def test_rates_by_group_and_warmup_as_a_ratio(tiny, tmp_path):
    install(tiny)
    groups = "{norms: 0.02, embedding: 0.01, head: 0, encoder: 0.001}"
    rates = {"layer_norm": 0.02, "shared": 0.01, "lm_head": 0, "encoder.": 0.001}
    overrides = [f"train.learning_rates={groups}", "train.warmup_ratio=0.21"]
    assert_trains_alike(tiny, tmp_path, overrides, rates=rates, warmup=5)
