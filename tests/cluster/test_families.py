"""The newer families and adapters, as a cluster's user meets them."""

import json

import pytest

from support.cluster import Cluster
from support.fake_hub import COMMIT, NAME, FakeHub
from support.families import FAMILIES, write_job
from support.programs import run

TESTED = ("data.test=validation", "generation.max_tokens=8")
NEW_LANGUAGE = ("model.add_languages={niv_Cyrl: ru}", "data.target_language=niv_Cyrl")


@pytest.mark.slow_except("nllb")
@pytest.mark.parametrize("family", FAMILIES)
def test_a_killed_worker_changes_no_weight(family, cluster, tmp_path):
    file = write_job(family, tmp_path)
    settings = ("resources.ranks=2", "train.steps=160", "checkpoint.every=20 steps", *TESTED)
    settings += NEW_LANGUAGE * (family == "nllb")
    cluster.add_workers("a", "b")
    clean = cluster.finish(cluster.submit(file, *settings))
    job = cluster.submit(file, *settings)
    cluster.kill(cluster.await_checkpoint(job)["ranks"][0]["node"])
    cluster.add_workers("c")
    status = cluster.finish(job)
    assert (status["result"], status["restarts"]) == (clean["result"], 1)
    assert "took the state of step" in cluster.jobctl("logs", job).stdout


@pytest.fixture
def published(tmp_path):
    """A job whose model is on a stand-in for the Hub, that stand-in, and a cluster that uses it."""
    file = write_job("qwen3", tmp_path)
    hub = FakeHub(tmp_path / "model")
    with Cluster(tmp_path / "cluster", env=hub.environment(tmp_path / "hf")) as cluster:
        yield file, hub, cluster
    hub.close()


def test_a_jobs_adapter_is_merged_evaluated_trained_further_and_asked(published, tmp_path):
    file, hub, cluster = published
    cluster.add_workers("a")
    lora = ("model.lora.rank=2", "train.learning_rate=0.02", *TESTED)
    adapter = (*lora, "model.lora.export=adapter")
    whole = cluster.finish(cluster.submit(file, f"model.from={NAME}", *lora))["result"]
    cluster.finish(cluster.submit(file, f"model.from={NAME}", *adapter))
    for folder, arguments in {"whole": [1], "adapter": [2], "merged": [2, "--merge"]}.items():
        cluster.jobctl("export", arguments[0], tmp_path / folder, *arguments[1:])
    for name in ("model.safetensors", "generation_config.json"):
        assert (tmp_path / "merged" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    for job, folder in ((2, "whole"), (1, "adapter")):
        mixed = cluster.jobctl("export", job, tmp_path / folder, "--force", check=False)
        assert "choose another folder" in mixed.stderr

    scored = cluster.finish(
        cluster.submit(file, "kind=evaluate", "model.from=job:2", "data.validation=0.1", *TESTED)
    )
    assert scored["result"]["test"]["scores"] == whole["test"]["scores"]
    cluster.finish(further := cluster.submit(file, "model.from=job:2", *adapter))
    assert cluster.losses(further)[0] < cluster.losses(2)[0] - 0.1
    cluster.jobctl("export", further, tmp_path / "further")
    for folder in ("adapter", "further"):
        config = json.loads((tmp_path / folder / "adapter_config.json").read_text())
        assert (config["base_model_name_or_path"], config["revision"]) == (NAME, COMMIT)

    env = {
        **hub.environment(tmp_path / "hf"),
        "JOBCTL_CONFIG": str(cluster.config),
    }
    replies = {
        run("muster-trainer", "generate", "--model", model, "ab cd", env=env).stdout
        for model in ("job:1", "job:2", tmp_path / "whole")
    }
    assert len(replies) == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [({"model_type": "qwen3_moe"}, "qwen3_moe"), ({"hidden_act": "xielu"}, "xielu")],
)
def test_a_dry_run_refuses_a_model_before_its_weights_are_fetched(change, words, published):
    file, hub, cluster = published
    hub.files["config.json"] = json.dumps(
        {**json.loads(hub.files["config.json"]), **change}
    ).encode()
    flags = ("--dry-run", f"--set=model.from={NAME}")
    result = cluster.jobctl(
        "submit", file, *flags, env=hub.environment(file.parent / "hf"), check=False
    )
    assert result.returncode != 0
    assert words in result.stderr
    assert hub.downloads == []


def test_a_dry_run_checks_the_modules_of_lora(tmp_path):
    lora = "--set=model.lora={rank: 2, modules: [qproj]}"
    assert (
        "q_proj"
        in run(
            "jobctl", "submit", write_job("llama", tmp_path), "--dry-run", lora, check=False
        ).stderr
    )
