"""Bases in four bits for LoRA, and generation in eight."""

import json
import shutil
import statistics

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file

from support import llama
from support.layouts import SETTINGS, Jobs
from support.needs import hub_file, shared_data
from support.programs import run, train, train_on_ranks, write_lines

NF4 = "model.lora={rank: 4, base: nf4, modules: [q_proj, down_proj]}"
FLAN = "google/flan-t5-small"
INT8 = "generation.precision=int8"


def in_nf4(matrix):
    """From QLoRA's definition of the levels."""
    normal = torch.distributions.Normal(0, 1)
    above, below = (normal.icdf(torch.linspace(0.9677083, 0.5, n + 1))[:-1] for n in (8, 7))
    levels = torch.cat([above, -below, torch.zeros(1)]) / above[0]

    def rounded(block):
        choices = block.abs().amax(1, keepdim=True) * levels
        return choices.gather(1, (block[:, :, None] - choices[:, None]).abs().argmin(2))

    return torch.cat([rounded(block) for block in matrix.split(64, 1)], 1)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Its feed-forward rows have several blocks, and no tensor rank's part begins at one."""
    folder = tmp_path_factory.mktemp("nf4")
    model = llama.write_model(folder / "model", intermediate_size=200)
    return llama.write_job(folder, model, llama.documents())


@pytest.fixture(scope="module")
def trained(job):
    return train(job, job.parent / "out", NF4)


def test_it_is_lora_on_the_rounded_base(job, trained, tmp_path):
    base = shutil.copytree(job.parent / "model", tmp_path / "base")
    weights = load_file(base / "model.safetensors")
    weights = {name: in_nf4(x) if "_proj" in name else x for name, x in weights.items()}
    save_file(weights, base / "model.safetensors")
    plain = train(job, tmp_path / "out", NF4, "model.lora.base=full", f"model.from={base}")
    assert trained.losses == pytest.approx(plain.losses, rel=1e-4)
    ours, theirs = (load_file(each.model / "model.safetensors") for each in (trained, plain))
    for name, weight in theirs.items():
        assert torch.allclose(ours[name], weight, atol=2e-4), name
    matrices = sum(x.numel() for name, x in weights.items() if "_proj" in name)
    # Rows here are short, and each is filled up to whole blocks.
    assert plain.result["state_bytes"] - trained.result["state_bytes"] > 3.2 * matrices


@pytest.mark.parametrize("layout", ["{tensor: 2}", "{shard: all}", "{pipeline: 2}"])
def test_every_layout_has_the_same_base(layout, job, trained, tmp_path):
    divided = train_on_ranks(job, tmp_path / "out", NF4, f"parallel={layout}", ranks=2)
    assert divided.losses == pytest.approx(trained.losses, rel=1e-4)
    ours, theirs = (load_file(each.model / "model.safetensors") for each in (divided, trained))
    for name in (name for name in theirs if "q_proj" not in name and "down_proj" not in name):
        assert ours[name].equal(theirs[name]), name


def test_an_adapter_brings_its_rounded_base_along(job, trained, tmp_path):
    flags = ["--set", NF4, "--set", "model.lora.export=adapter"]
    result = run("muster-trainer", "run", job, "--output", tmp_path / "out", *flags)
    assert "trained on the base in NF4" in result.stderr
    adapter = tmp_path / "out/model"
    assert peft.PeftConfig.from_pretrained(adapter).r == 4
    run("muster-trainer", "merge", "--model", adapter, "--output", tmp_path / "merged")
    merged = (tmp_path / "merged/model.safetensors").read_bytes()
    assert merged == (trained.model / "model.safetensors").read_bytes()
    # It trains on with the base held in full, and with that divided.
    settings = (f"model.from={adapter}", NF4, "model.lora.base=full", "parallel.tensor=2")
    settings += ("train.steps=1", "model.lora.export=adapter")
    further = train_on_ranks(job, tmp_path / "further", *settings, ranks=2)
    expected = pytest.approx(trained.result["validation_loss"], rel=1e-5)
    assert further.result["validation_loss"] == expected
    assert json.loads((further.model / "adapter_config.json").read_text())["muster_base"] == "nf4"


def test_pure_bfloat16_rounds_the_base_once_more(job, trained, tmp_path):
    pure = train(job, tmp_path / "out", NF4, "train.precision=bf16")
    assert pure.losses == pytest.approx(trained.losses, rel=1e-2)


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp)


@pytest.mark.parametrize(
    ("family", "layout", "ranks"),
    [("mt5", "{shard: none}", 1), ("qwen3", "{shard: all}", 2), ("bart", "{tensor: 2}", 2)],
)
def test_int8_changes_generation_a_little_and_nothing_else(family, layout, ranks, jobs):
    exact, rounded = (
        jobs.divided(family, layout, ranks, *SETTINGS, *extra) for extra in ([], [INT8])
    )
    assert rounded.result["weights_sha256"] == exact.result["weights_sha256"]
    assert rounded.result["test"]["loss"] == exact.result["test"]["loss"]
    same = [
        (rounded.log_probabilities[i], exact.log_probabilities[i])
        for i, row in enumerate(exact.predictions)
        if rounded.predictions[i] == row
    ]
    assert 2 * len(same) > len(exact.predictions)
    assert all(a != b and a == pytest.approx(b, rel=0.05) for a, b in same)


def test_a_pretrained_model_begins_nearly_the_same_in_int8(tmp_path):
    """Only beginnings compare, since one other token changes all that follow."""
    hub_file(FLAN, "config.json")
    lines = (shared_data() / "parallel/ntrex.eng.txt").read_text().splitlines()[:40]
    sources = [f"translate English to German: {line}" for line in lines]
    write_lines(tmp_path / "test.jsonl", [{"source": each} for each in sources])
    job = {"kind": "generate", "model": {"from": FLAN}, "data": {"test": "test.jsonl"}}
    (tmp_path / "job.yaml").write_text(json.dumps(job | {"generation": {"max_tokens": 2}}))
    exact = train(tmp_path / "job.yaml", tmp_path / "exact")
    rounded = train(tmp_path / "job.yaml", tmp_path / "rounded", INT8)
    errors = [
        abs(rounded.log_probabilities[i] - exact.log_probabilities[i])
        for i, row in enumerate(exact.predictions)
        if rounded.predictions[i] == row
    ]
    assert len(errors) >= 34
    assert 1e-3 < statistics.mean(errors) < 0.1
    flags = ["--model", FLAN, "--max-tokens=2", "--set", INT8]
    by_hand = run("muster-trainer", "generate", *flags, *sources).stdout.splitlines()
    assert by_hand == [row["prediction"] for row in rounded.predictions]
