"""Every registered family, from the table in support/families.py, against Transformers."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file

from support.families import FAMILIES, load, text_in_transformers
from support.layouts import SETTINGS, Jobs, is_idle
from support.llama import assert_same_steps, pairs
from support.programs import run
from support.reference import assert_logits_close, cross_entropy, probe

torch.set_num_threads(1)  # The models are tiny, and other suites have the other cores.

LAYOUTS = [
    ("{shard: vocabulary}", 3),
    ("{shard: optimizer, host_optimizer: true}", 3),
    ("{shard: all}", 4),
    ("{tensor: 3}", 3),
    ("{pipeline: 4}", 4),
    ("{tensor: 2}", 4),
    ("{pipeline: 2}", 4),
    ("{shard: all, tensor: 2}", 4),
    ("{shard: optimizer, pipeline: 2}", 4),
    ("{tensor: 2, pipeline: 2}", 4),
]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp)


QUICK = ("bart", "gemma2", "llama", "marian", "mistral", "mt5", "nllb", "qwen3", "t5")


@pytest.fixture(
    scope="module",
    params=[
        each if each in QUICK else pytest.param(each, marks=pytest.mark.slow) for each in FAMILIES
    ],
)
def trained(request, jobs):
    """A job, its export after enough steps to write varied text, and that in Transformers."""
    ours = jobs.alone(request.param, "train.steps=200", "data.test=validation")
    return request.param, (f"model.from={ours.model}", "model.init=pretrained"), load(ours.model)


def test_the_table_has_every_registered_family():
    types = {family.config["model_type"] for family in FAMILIES.values()}
    assert sorted(types) == json.loads(run("muster-probe", "families").stdout)


def logits_of(model, source, target):
    if model.config.is_encoder_decoder:
        return model(torch.tensor([source]), labels=torch.tensor([target])).logits[0]
    return model(torch.tensor([source + target[:-1]])).logits[0, len(source) - 1 :]


def test_logits_and_every_gradient(trained, jobs, tmp_path):
    family, exported, model = trained
    probe("gradients", jobs.file(family), tmp_path / "found", overrides=exported)
    ours = load_file(tmp_path / "found")
    examples = probe("batches", jobs.file(family), overrides=exported)[0]
    logits = torch.cat([logits_of(model, *example) for example in examples])
    assert_logits_close(ours.pop("logits"), logits.detach(), tolerance=1e-5)
    labels = torch.tensor([token for _, target in examples for token in target])
    cross_entropy(logits, labels, "sum").backward()
    theirs = {name: each.grad for name, each in model.named_parameters() if each.requires_grad}
    theirs = {
        name: gradient
        for name, gradient in theirs.items()
        if "embed_pos" not in name or name in ours
    }
    assert not ours.pop("final_logits_bias", torch.zeros(1)).any()
    assert ours.keys() == theirs.keys()
    for name, gradient in theirs.items():
        assert is_idle(name) or (ours[name] - gradient).norm() <= 1e-4 * gradient.norm(), name


def test_twenty_steps(trained, jobs):
    family, exported, model = trained
    settings = (*exported, "model.dropout=0", "train.schedule=constant", "train.weight_decay=0.1")
    settings += ("train.learning_rate=1e-3",)
    model = load(model.name_or_path)
    weights = {
        name: each
        for name, each in model.named_parameters()
        if "marian" not in family or "embed_pos" not in name
    }
    groups = [
        {"params": [each], "weight_decay": 0 if "norm" in name or "bias" in name else 0.1}
        for name, each in weights.items()
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3, fused=True)
    scheduler = transformers.get_scheduler("constant_with_warmup", optimizer, 2)
    metrics = []
    for examples in probe("batches", jobs.file(family), overrides=settings):
        logits = torch.cat([logits_of(model, *example) for example in examples])
        loss = cross_entropy(
            logits, torch.tensor([token for _, target in examples for token in target])
        )
        loss.backward()
        metrics.append((loss.item(), torch.nn.utils.clip_grad_norm_(weights.values(), 1.0).item()))
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
    assert_same_steps(jobs.alone(family, *settings), metrics)


@pytest.mark.parametrize("beams", [1, 3])
def test_generation(beams, trained, jobs):
    family, exported, model = trained
    settings = ("kind=generate", "data.test=0.2", "generation.max_tokens=12")
    ours = jobs.alone(family, *exported, *settings, f"generation.beams={beams}").predictions
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.name_or_path)
    for row in ours:
        assert row["prediction"] == text_in_transformers(
            model, tokenizer, row["source"], num_beams=beams, max_new_tokens=12
        )
    assert len({row["prediction"] for row in ours}) > 2


@pytest.mark.slow_except("nllb", "marian", "qwen3")
@pytest.mark.parametrize("family", FAMILIES)
def test_a_trimmed_model_with_lora_writes_the_same_in_transformers(family, jobs):
    settings = (
        "model.trim_vocabulary=true",
        "model.lora={rank: 2, dropout: 0.1}",
        "train.learning_rate=0.02",
    )
    settings += ("data.max_examples=4", "data.validation=0.03", *SETTINGS)
    ours = jobs.alone(family, *settings)
    model, tokenizer = load(ours.model), transformers.AutoTokenizer.from_pretrained(ours.model)
    source = (
        json.loads(jobs.file(family).read_text())["model"]["from"]
        if FAMILIES[family].tokenizer
        else None
    )
    for row in ours.predictions:
        assert row["prediction"] == text_in_transformers(model, tokenizer, row["source"])
    if source and family != "byt5":
        whole = transformers.AutoTokenizer.from_pretrained(source)
        assert model.config.vocab_size == len(tokenizer) < len(whole)
        trained = probe("plan", jobs.file(family), overrides=settings)["steps"][0]
        texts = [pairs()[place]["source"] for place in trained]
        assert list(map(tokenizer.tokenize, texts)) == list(map(whole.tokenize, texts))


@pytest.mark.slow_except("bart-bf16", "gemma2-fp16-mixed")
@pytest.mark.parametrize("precision", ["bf16", "bf16-mixed", "fp16-mixed"])
@pytest.mark.parametrize("family", FAMILIES)
def test_sixteen_bits(family, precision, jobs):
    ours = jobs.alone(family, *SETTINGS, f"train.precision={precision}")
    assert ours.losses == pytest.approx(jobs.alone(family, *SETTINGS).losses, rel=0.02)


@pytest.mark.slow_except(
    "mt5-{shard: vocabulary}-3",
    "llama-{shard: optimizer, host_optimizer: true}-3",
    "llama-{shard: all}-4",
    "llama-{tensor: 3}-3",
    "llama-{pipeline: 4}-4",
    "mt5-{shard: optimizer, pipeline: 2}-4",
    "bart-{shard: all, tensor: 2}-4",
    "gemma2-{shard: vocabulary}-3",
    "gemma3-{tensor: 2, pipeline: 2}-4",
    "m2m100-{pipeline: 4}-4",
    "umt5-{tensor: 3}-3",
)
@pytest.mark.parametrize(("layout", "ranks"), LAYOUTS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_layout_gives_one_ranks_results(family, layout, ranks, jobs):
    divided, alone = jobs.compare(family, layout, ranks, *SETTINGS)
    assert divided.predictions == alone.predictions
    assert divided.result["test"]["scores"] == alone.result["test"]["scores"]
    assert divided.result["test"]["loss"] == pytest.approx(alone.result["test"]["loss"], rel=1e-4)
    assert divided.result["state_bytes"] < 0.95 * alone.result["state_bytes"]
