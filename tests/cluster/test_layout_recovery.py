"""A divided model under the coordinator: killed, paused, resized and exported."""

import contextlib
import json
import os
import random
import signal
import time

import pytest
import torch
from safetensors.torch import load_file

from support.cluster import Cluster
from support.needs import root_tool
from support.programs import train
from support.tiny import CONFIG

SETTINGS = ("resources.ranks=4", "checkpoint.every=6 steps", "validation.every=10 steps")


@pytest.fixture
def four(cluster, tiny):
    (tiny.model / "config.json").write_text(json.dumps({**CONFIG, "num_layers": 1}))
    cluster.add_workers(*"abcd")
    return cluster


def outlive_a_kill(cluster, tiny, settings, victims):
    """Returns the log of a job that lost these ranks' workers, and ended as a clean one does."""
    clean = cluster.submit(tiny.file, *settings)
    expected = cluster.finish(clean)["result"]
    job = cluster.submit(tiny.file, *settings)
    ranks = cluster.await_checkpoint(job, 12)["ranks"]
    for victim in victims:
        cluster.signal(ranks[victim]["node"], signal.SIGKILL)
    cluster.add_workers(*(f"new{victim}" for victim in victims))
    status = cluster.finish(job)
    assert (status["result"], cluster.losses(job)) == (expected, cluster.losses(clean))
    assert 1 <= status["restarts"] <= len(victims)
    return cluster.jobctl("logs", job).stdout


def trains_on(cluster, job, ranks):
    def reached(status):
        return status["state"] == "RUNNING" and len(status["ranks"]) == ranks

    step = cluster.await_status(job, reached, f"{ranks} ranks")["step"]
    return cluster.await_status(job, lambda now: reached(now) and now["step"] > step + 5, "steps")


@pytest.mark.slow_except("{tensor: 2}-50-0", "{pipeline: 2}-150-3")
@pytest.mark.parametrize(
    ("layout", "steps", "victim"), [("{tensor: 2}", 50, 0), ("{pipeline: 2}", 150, 3)]
)
def test_another_replica_supplies_a_killed_workers_part(layout, steps, victim, four, tiny):
    settings = (*SETTINGS, f"parallel={layout}", f"train.steps={steps}")
    log = outlive_a_kill(four, tiny, settings, [victim])
    assert "took the state of step" in log
    assert "took the snapshot" not in log


@pytest.mark.slow_except("{shard: vocabulary}-60-0-more0", "{pipeline: 4}-150-2-more3")
@pytest.mark.parametrize(
    ("layout", "steps", "victim", "more"),
    [
        ("{shard: vocabulary}", 60, 0, ["train.send_gradients=int8", "validation.keep=best"]),
        ("{shard: optimizer}", 40, 1, ["train.precision=bf16", "train.send_gradients=int8"]),
        ("{shard: all}", 30, 3, ["model.lora.rank=2"]),
        ("{pipeline: 4}", 150, 2, ["train.optimizer=adafactor"]),
        ("{tensor: 2, pipeline: 2}", 50, 1, []),
        ("{shard: all, tensor: 2}", 30, 2, []),
    ],
)
def test_a_snapshot_supplies_what_no_replica_has(layout, steps, victim, more, four, tiny):
    settings = (*SETTINGS, f"parallel={layout}", f"train.steps={steps}", *more)
    log = outlive_a_kill(four, tiny, settings, [victim])
    assert log.count("took the snapshot of step") == 4
    assert "loaded the checkpoint" not in log


def test_if_both_holders_of_a_share_die_the_checkpoint_does(four, tiny):
    settings = (*SETTINGS, "parallel.shard=vocabulary", "train.steps=60")
    assert "loaded the checkpoint of step" in outlive_a_kill(four, tiny, settings, [1, 2])


@pytest.mark.parametrize("seed", [0, *(pytest.param(i, marks=pytest.mark.slow) for i in (1, 2, 3))])
def test_kills_at_any_moment_change_no_weight_or_prediction(seed, cluster, tiny):
    """Rank 0 is spared. The others die as they load, join, restore, copy, train or generate."""
    draw = random.Random(seed)
    settings = ("resources.ranks=2", "parallel.shard=vocabulary", "train.steps=300")
    settings += ("data.test=0.6", "generation.batch_size=1", "generation.max_tokens=24")
    settings += ("validation.every=20 steps", "validation.keep=best", "recovery.max_restarts=99")
    cluster.add_workers("a", "b")
    clean = cluster.finish(cluster.submit(tiny.file, *settings))
    job = cluster.submit(tiny.file, *settings)
    first = cluster.await_step(job, 20)["ranks"][0]["pid"]

    def strike():
        ranks = cluster.status(job)["ranks"]
        assert [rank["pid"] for rank in ranks[:1]] in ([], [first])
        with contextlib.suppress(ProcessLookupError):
            if len(ranks) == 2 and ranks[1]["pid"]:
                os.kill(ranks[1]["pid"], signal.SIGKILL)
        cluster.jobctl("undrain", "b")  # So many deaths would earn a quarantine.

    for step in (draw.randint(21, 150), 300):
        cluster.await_step(job, step)
        strike()
        time.sleep(draw.uniform(0, 1))  # The second falls somewhere in the recovery.
        strike()
    status = cluster.finish(job)
    assert (status["result"], status["restarts"] >= 2) == (clean["result"], True)
    assert cluster.losses(job) == cluster.losses(clean["id"])


def test_with_too_little_host_memory_it_says_so_and_uses_its_checkpoint(tiny, tmp_path):
    # In a mount namespace of its own, the worker reads this as the machine's memory.
    (tmp_path / "meminfo").write_text("MemTotal: 8000000 kB\nMemAvailable: 1 kB\nSwapTotal: 0 kB\n")
    script = f'{root_tool("mount")} --bind "$0" /proc/meminfo && exec "$@"'
    short = [root_tool("unshare"), "--mount", "sh", "-c", script, tmp_path / "meminfo"]
    with Cluster(tmp_path / "c", launcher=lambda name: short if name == "a" else []) as cluster:
        cluster.add_workers("a", "b")
        settings = ("resources.ranks=2", "parallel.pipeline=2", "checkpoint.every=6 steps")
        log = outlive_a_kill(cluster, tiny, (*settings, "train.steps=200"), [1])
        assert "loaded the checkpoint of step" in log
        assert "of host memory on the machine of rank 0" in cluster.events(2, "warning")[0]


@pytest.mark.slow_except("{shard: vocabulary}-more0")
@pytest.mark.parametrize(
    ("layout", "more"), [("{shard: vocabulary}", []), ("{shard: all}", ["model.lora.rank=2"])]
)
def test_an_elastic_sharded_job_grows_and_shrinks_from_memory(
    layout, more, cluster, tiny, tmp_path
):
    settings = ("train.steps=100000", "train.schedule=constant", "train.learning_rate=1e-4", *more)
    cluster.add_workers("a")
    job = cluster.submit(
        tiny.file, *settings, f"parallel={layout}", "resources.ranks={min: 1, max: 3}"
    )
    first = trains_on(cluster, job, 1)["ranks"][0]["pid"]
    cluster.add_workers("b", "c")
    trains_on(cluster, job, 3)
    cluster.jobctl("drain", "b")
    trains_on(cluster, job, 2)
    assert cluster.events(job, "rollback") == []
    cluster.kill("c")
    assert trains_on(cluster, job, 1)["ranks"][0]["pid"] == first
    cluster.jobctl("cancel", job)
    assert cluster.events(job, "checkpoint") == []
    losses = cluster.losses(job)
    alone = train(tiny.file, tmp_path / "alone", *settings, f"train.steps={len(losses)}")
    assert losses == pytest.approx(alone.losses, rel=1e-3)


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

    four.kill(trains_on(four, job, 4)["ranks"][0]["node"])
    trains_on(four, job, 2)
    four.add_workers("e")
    trains_on(four, job, 4)
    four.jobctl("cancel", job)
    assert four.events(job, "rollback") == []
    losses = four.losses(job)
    alone = train(tiny.file, tmp_path / "alone", *settings, f"train.steps={len(losses)}")
    assert losses == pytest.approx(alone.losses, rel=1e-3)
