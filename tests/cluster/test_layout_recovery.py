"""A divided model under the coordinator: killed, paused, resized and exported."""

import json

import pytest
import torch
from safetensors.torch import load_file

from support.programs import train
from support.tiny import CONFIG

SETTINGS = ("resources.ranks=4", "checkpoint.every=6 steps", "validation.every=10 steps")


@pytest.fixture
def four(cluster, tiny):
    (tiny.model / "config.json").write_text(json.dumps({**CONFIG, "num_layers": 1}))
    cluster.add_workers(*"abcd")
    return cluster


@pytest.mark.slow_except(
    "{shard: vocabulary}-60-0-False", "{tensor: 2}-50-0-True", "{pipeline: 2}-150-3-True"
)
@pytest.mark.parametrize(
    ("layout", "steps", "victim", "live"),
    [
        ("{shard: vocabulary}", 60, 0, False),
        ("{shard: optimizer}", 40, 1, False),
        ("{shard: all}", 30, 3, False),
        ("{pipeline: 4}", 150, 2, False),
        ("{tensor: 2, pipeline: 2}", 50, 1, False),
        ("{tensor: 2}", 50, 0, True),
        ("{pipeline: 2}", 150, 3, True),
    ],
)
def test_a_killed_worker_changes_no_weight(layout, steps, victim, live, four, tiny):
    settings = (*SETTINGS, f"parallel={layout}", f"train.steps={steps}")
    clean = four.submit(tiny.file, *settings)
    expected = four.finish(clean)["result"]
    job = four.submit(tiny.file, *settings)
    four.kill(four.await_checkpoint(job)["ranks"][victim]["node"])
    four.add_workers("e")
    status = four.finish(job)
    assert (status["result"], four.losses(job)) == (expected, four.losses(clean))
    assert status["restarts"] == 1
    log = four.jobctl("logs", job).stdout
    assert ("took the state of step" in log) == live
    assert ("loaded the checkpoint of step" in log) != live


def test_paused_on_four_ranks_it_exports_and_resumes_on_three(four, tiny, tmp_path):
    settings = ("train.steps=70", "train.schedule=constant")
    job = four.submit(tiny.file, *SETTINGS, *settings, "parallel={shard: all, tensor: 2}")
    four.await_step(job, 3)
    four.jobctl("pause", job)
    step = four.status(job)["step"]
    assert four.events(job, "rollback") == []

    four.jobctl("export", job, tmp_path / "export", "--step", step)
    then = train(tiny.file, tmp_path / "then", *settings, f"train.steps={step}")
    ours, theirs = (
        load_file(each / "model.safetensors") for each in (tmp_path / "export", then.model)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)

    refused = four.jobctl("resume", job, "--set=resources.ranks=3", check=False)
    assert (refused.returncode, "needs a multiple of 2 ranks" in refused.stderr) == (2, True)
    four.jobctl("resume", job, "--set=resources.ranks=3", "--set=parallel={pipeline: 3}")
    status = four.finish(job)
    assert status["spec"]["parallel"]["pipeline"] == 3
    assert four.events(job, "revised") == ["resources.ranks is now 3; parallel {pipeline: 3}"]
    alone = train(tiny.file, tmp_path / "alone", *settings)
    assert four.losses(job)[: step + 20] == pytest.approx(alone.losses[: step + 20], rel=1e-4)


@pytest.mark.slow
def test_an_elastic_pipeline_loses_a_team_and_gains_one_with_no_checkpoint(four, tiny, tmp_path):
    settings = ("train.steps=100000", "train.schedule=constant", "model.lora.rank=2")
    job = four.submit(
        tiny.file, *settings, "parallel.pipeline=2", "resources.ranks={min: 2, max: 4}"
    )

    def trains_on(ranks):
        def reached(status):
            return status["state"] == "RUNNING" and len(status["ranks"]) == ranks

        return four.await_step(job, four.await_status(job, reached, f"{ranks} ranks")["step"] + 5)

    four.kill(trains_on(4)["ranks"][0]["node"])
    trains_on(2)
    four.add_workers("e")
    trains_on(4)
    four.jobctl("cancel", job)
    assert four.events(job, "rollback") == []
    losses = four.losses(job)
    alone = train(tiny.file, tmp_path / "alone", *settings, f"train.steps={len(losses)}")
    assert losses == pytest.approx(alone.losses, rel=1e-3)
