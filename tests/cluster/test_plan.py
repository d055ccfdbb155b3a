"""`jobctl plan`, `parallel: auto`, and jobs that can't fit."""

import json
import sys

import pytest
import torch
import transformers
import yaml
from safetensors.torch import save_file

from support import llama
from support.programs import ROOT, run, set_flags, train_on_ranks
from support.tiny import CONFIG

P100S = ("--ranks=4", "--memory=12GB", "--network=10Gbit")
BASE = {"vocab_size": 250112, "d_model": 768, "d_kv": 64, "d_ff": 2048, "num_heads": 12}
WIDE = {"vocab_size": 270000}
HUGE = {"d_model": 16384, "d_kv": 128, "d_ff": 131072, "num_heads": 128, "num_layers": 64}


def reshape(tiny, **changes):
    (tiny.model / "config.json").write_text(json.dumps({**CONFIG, **changes}))


def plan(job, *flags):
    return json.loads(run("jobctl", "plan", job, *flags, "-o", "json", check=False).stdout)


def layout_named(found, **keys):
    keys = {"shard": "none", "tensor": 1, "pipeline": 1, "host_optimizer": False, **keys}
    [layout] = [each for each in found["layouts"] if keys.items() <= each.items()]
    return layout


def test_a_described_cluster_needs_no_coordinator(tiny):
    reshape(tiny, **BASE, num_layers=12)
    found = plan(tiny.file, "--ranks=4", "--memory=8GB", "--network=10Gbit")
    assert found["parameters"] == pytest.approx(582e6, rel=0.002)
    assert found["lengths"] == "measured"
    whole = layout_named(found)
    assert whole["memory_bytes"] > 9.3e9
    assert not whole["fits"]
    # An all-reduce among four sends 1.5 times the layers.
    assert layout_named(found, shard="vocabulary")["wire_bytes"] == pytest.approx(
        1.5 * 4 * 198.2e6, rel=0.01
    )
    fitting = [each for each in found["layouts"] if each["fits"]]
    assert found["pick"] in fitting
    assert found["pick"]["step_seconds"] <= 1.05 * min(each["step_seconds"] for each in fitting)
    table = run("jobctl", "plan", tiny.file, "--ranks=4", "--memory=8GB").stdout
    assert found["reason"] in table
    assert "{shard: vocabulary} (the job's)" in table


def test_the_whole_jobs_time_and_cost_for_each_number_of_ranks(tiny):
    reshape(tiny, **WIDE)
    found = plan(tiny.file, *P100S, "--price=2", "--set=train.steps=1000")
    assert [each["ranks"] for each in found["by_ranks"]] == [1, 2, 3, 4]
    for each in found["by_ranks"]:
        assert each["train_seconds"] == pytest.approx(1000 * each["pick"]["step_seconds"])
        assert each["cost"] == pytest.approx(2 * each["ranks"] * each["train_seconds"] / 3600)
    assert plan(tiny.file, *P100S)["by_ranks"][0]["cost"] is None


def test_snapshots_count_as_recovery_only_where_they_fit(tiny):
    reshape(tiny, **BASE, num_layers=12)
    cpus = ("--ranks=4", "--device=cpu", "--set=data.validation=0")
    roomy = layout_named(plan(tiny.file, *cpus, "--memory=64GB"), shard="vocabulary")
    # Two snapshots, of two quarters each, of the weights and two moments.
    assert roomy["snapshot_bytes"] == pytest.approx(582e6 * 12, rel=0.01)
    assert (roomy["recovers_live"], roomy["redo_seconds"] > 0) == (True, True)
    tight = layout_named(plan(tiny.file, *cpus, "--memory=10GB"), shard="vocabulary")
    assert (tight["fits"], tight["recovers_live"]) == (True, False)


@pytest.mark.parametrize(
    ("settings", "shard"),
    [
        (["resources.ranks=2"], "vocabulary"),
        (["resources.ranks={min: 1, max: 2}"], "vocabulary"),
        (["resources.ranks=1"], "none"),
        (["resources.ranks=2", "parallel.shard=none"], "none"),
        (["resources.ranks=2", "parallel.pipeline=2"], "none"),
        (["resources.ranks=2", "model.lora.rank=2"], "none"),
        (["resources.ranks=2", "model.trim_vocabulary=true"], "none"),
    ],
)
def test_a_large_vocabulary_is_sharded_unless_that_gains_nothing(settings, shard, tiny):
    reshape(tiny, **WIDE)
    spec = yaml.safe_load(
        run("jobctl", "submit", tiny.file, "--dry-run", *set_flags(settings)).stdout
    )
    assert spec["parallel"]["shard"] == shard


def test_the_default_layout_is_explained_and_is_the_same_with_no_cluster(cluster, tiny, tmp_path):
    reshape(tiny, **WIDE)
    settings = ("resources.ranks=2", "train.steps=2", "data.validation=0")
    cluster.add_workers("a", "b")
    status = cluster.finish(job := cluster.submit(tiny.file, *settings))
    assert "gets parallel: {shard: vocabulary}" in cluster.events(job, "planned")[0]
    alone = train_on_ranks(tiny.file, tmp_path / "out", *settings, ranks=2)
    assert json.loads((alone.folder / "job.json").read_text())["parallel"]["shard"] == "vocabulary"
    assert alone.result["weights_sha256"] == status["result"]["weights_sha256"]


def test_a_named_layout_that_is_slower_than_one_rank_gets_a_warning(cluster, tiny):
    reshape(tiny, **BASE, num_layers=2)
    cluster.add_workers("a")
    short = ("resources.ranks=2", "data.max_source_tokens=2", "data.max_target_tokens=2")
    for layout, warns in (("none", True), ("vocabulary", False)):
        flags = set_flags((*short, f"parallel.shard={layout}"))
        assert ("and 1 rank only" in cluster.jobctl("submit", tiny.file, *flags).stderr) == warns


def test_when_nothing_fits_it_says_what_would(tiny):
    reshape(tiny, **BASE, num_layers=12)
    result = run("jobctl", "plan", tiny.file, "--memory=4GB", check=False)
    assert result.returncode == 1
    assert "on 2 such ranks, with parallel: {" in result.stderr
    assert plan(tiny.file, "--memory=4GB", "--ranks=2")["pick"]["fits"]


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--memory=12", "--memory must be"), ("--network=fast", "such as 10Gbit")],
)
def test_a_bad_description_is_refused(flag, message, tiny):
    flags = {each.split("=")[0]: each for each in (*P100S, flag)}.values()
    result = run("jobctl", "plan", tiny.file, *flags, check=False)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def test_auto_takes_the_plans_pick_and_records_it(cluster, tiny):
    settings = ("resources.ranks=2", "parallel=auto")
    early = cluster.jobctl("submit", tiny.file, *set_flags(settings), check=False)
    assert (early.returncode, "no worker suits" in early.stderr) == (1, True)
    cluster.add_workers("a", "b")
    found = cluster.json("plan", tiny.file, *set_flags(settings))
    job = cluster.submit(tiny.file, *settings)
    status = cluster.finish(job)
    assert status["spec"]["parallel"].items() <= found["pick"].items()
    assert cluster.events(job, "planned") == [found["reason"]]

    # The next has only the first's config to go by, and is planned again when it is resumed.
    follower = cluster.submit(tiny.file, *settings, f"model.from=job:{job}")
    cluster.jobctl("cancel", follower)
    cluster.jobctl("resume", follower, "--set=parallel=auto", "--set=resources.ranks=1")
    assert "auto" not in cluster.finish(follower)["spec"]["parallel"]
    assert len(cluster.events(follower, "planned")) == 2


@pytest.mark.parametrize("sweep", [(), ("--sweep=train.seed=1,2",)])
def test_a_retried_submit_is_not_planned_again(sweep, cluster, tiny):
    submit = ("submit", tiny.file, "--set=parallel=auto", "--submission-id=x", *sweep)
    cluster.add_workers("a")
    first = cluster.jobctl(*submit)
    cluster.kill("a")
    cluster.await_node("a", "LOST")
    again = cluster.jobctl(*submit)
    assert (again.stdout, again.stderr) == (first.stdout, "")
    other = cluster.jobctl(*submit, "--set=train.steps=7", check=False)
    assert (other.returncode, "is a different job" in other.stderr) == (1, True)


def test_a_job_that_cannot_fit_is_never_queued(cluster, tiny, tmp_path):
    def refusal(*overrides):
        result = cluster.jobctl("submit", tiny.file, *set_flags(overrides), check=False)
        return result.returncode, result.stderr

    cluster.add_workers("a")
    code, message = refusal("parallel.tensor=4")
    assert (code, "has only 3 attention heads" in message) == (2, True)
    code, message = refusal("parallel.pipeline=2", "resources.ranks=3")
    assert (code, "needs a multiple of 2 ranks" in message) == (2, True)
    reshape(tiny, **HUGE)
    for layout in ("auto", "{shard: all}"):
        code, message = refusal(f"parallel={layout}")
        assert (code, " fit" in message, " TB" in message) == (1, True, True), message
    assert cluster.json("list") == []
    alone = run("muster-trainer", "run", tiny.file, "--output", tmp_path / "out", check=False)
    assert (alone.returncode, "this job can't fit" in alone.stderr) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("stored", ["safetensors", "zip", "legacy"])
def test_no_rank_holds_the_whole_model_in_loading_or_export(stored, tmp_path):
    """With LoRA and few tokens, the weights are nearly all that there is to hold."""
    model = llama.write_model(tmp_path / "model")
    sizes = {"hidden_size": 768, "intermediate_size": 2048, "num_hidden_layers": 20}
    config = transformers.AutoConfig.for_model(**{**llama.CONFIG, **sizes})
    with torch.device("meta"):
        shapes = transformers.AutoModelForCausalLM.from_config(config).state_dict()
    weights = {name: torch.full(each.shape, 0.01) for name, each in shapes.items()}
    size = sum(each.nbytes for each in weights.values())
    config.save_pretrained(model)
    (model / "model.safetensors").unlink()
    if stored == "safetensors":
        save_file(weights, model / "model.safetensors")
    else:
        torch.save(
            weights, model / "pytorch_model.bin", _use_new_zipfile_serialization=stored == "zip"
        )
    job = llama.write_job(tmp_path, model, llama.documents(8, most=3), steps=1)
    layout = "{shard: all}" if stored == "safetensors" else "{tensor: 2, pipeline: 2}"
    settings = ("model.lora.rank=1", "data.validation=0", f"parallel={layout}")
    trained = train_on_ranks(job, tmp_path / "out", *settings, ranks=4)
    assert (trained.model / "model.safetensors").stat().st_size > size
    assert trained.peak_memory < size


def test_the_manuals_table_is_what_the_plan_says():
    table = run(sys.executable, ROOT / "bench/plan_table.py").stdout
    assert table in (ROOT / "docs/benchmarks.md").read_text()
