"""Every registered family, from the table in support/families.py, against Transformers."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file

from support.families import FAMILIES
from support.layouts import SETTINGS, Jobs
from support.programs import run
from support.reference import assert_logits_close, cross_entropy, probe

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


@pytest.fixture(scope="module", params=FAMILIES)
def trained(request, jobs):
    """A job, its export after enough steps to write varied text, and that in Transformers."""
    ours = jobs.alone(request.param, "train.steps=200", "data.test=validation")
    seq2seq = transformers.AutoConfig.from_pretrained(ours.model).is_encoder_decoder
    loader = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    model, loading = loader.from_pretrained(ours.model, output_loading_info=True)
    assert not loading["missing_keys"]
    assert not loading["unexpected_keys"]
    return request.param, (f"model.from={ours.model}", "model.init=pretrained"), model


def test_the_table_has_every_registered_family():
    assert sorted(FAMILIES) == json.loads(run("muster-probe", "families").stdout)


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
    assert_logits_close(ours.pop("logits"), logits.detach())
    labels = torch.tensor([token for _, target in examples for token in target])
    cross_entropy(logits, labels, "sum").backward()
    theirs = {name: weight.grad for name, weight in model.named_parameters()}
    assert ours.keys() == theirs.keys()
    for name, gradient in theirs.items():
        assert (ours[name] - gradient).norm() <= 1e-4 * gradient.norm(), name


@pytest.mark.parametrize("beams", [1, 3])
def test_generation(beams, trained, jobs):
    family, exported, model = trained
    settings = ("kind=generate", "data.test=0.2", "generation.max_tokens=12")
    ours = jobs.alone(family, *exported, *settings, f"generation.beams={beams}").predictions
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.name_or_path)
    prompted = not model.config.is_encoder_decoder
    for row in ours:
        ids = tokenizer(row["source"] + "\nAssistant:" * prompted, return_tensors="pt").input_ids
        written = model.generate(ids, num_beams=beams, max_new_tokens=12)[0]
        text = tokenizer.decode(written[ids.shape[1] * prompted :], skip_special_tokens=True)
        assert row["prediction"] == text.removeprefix(" ")
    assert len({row["prediction"] for row in ours}) > 2


@pytest.mark.slow_except(
    "mt5-{shard: vocabulary}-3",
    "llama-{shard: optimizer, host_optimizer: true}-3",
    "llama-{shard: all}-4",
    "llama-{tensor: 3}-3",
    "llama-{pipeline: 4}-4",
    "mt5-{shard: optimizer, pipeline: 2}-4",
)
@pytest.mark.parametrize(("layout", "ranks"), LAYOUTS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_layout_gives_one_ranks_results(family, layout, ranks, jobs):
    divided, alone = jobs.compare(family, layout, ranks, *SETTINGS)
    assert divided.predictions == alone.predictions
    assert divided.result["test"]["scores"] == alone.result["test"]["scores"]
    assert divided.result["test"]["loss"] == pytest.approx(alone.result["test"]["loss"], rel=1e-4)
    assert divided.result["state_bytes"] < 0.95 * alone.result["state_bytes"]
