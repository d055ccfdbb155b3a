"""The build for CUDA, on simulated GPUs, through every kind of fault.

Kernels compute nothing there, so weights stay as they were loaded. Equal weights then show that
copies and collectives carried them whole; test_numbers.py has the arithmetic.
"""

import json
import os
import shutil
import signal
import sys

import pytest

from support.demo import run_demo
from support.programs import ROOT, run
from support.tiny import CONFIG

pytestmark = pytest.mark.slow

# With the ranks, and the steps that make a job last a few seconds.
LAYOUTS = {
    "{shard: none}": (3, 300),
    "{shard: vocabulary}": (3, 150),
    "{shard: optimizer, host_optimizer: true}": (3, 60),
    "{shard: all}": (3, 40),
    "{tensor: 3}": (3, 80),
    "{pipeline: 3}": (3, 200),
    "{shard: all, pipeline: 2}": (4, 40),
    "{tensor: 2, pipeline: 2}": (4, 60),
}
SETTINGS = ("checkpoint.every=10 steps",)


@pytest.fixture
def job_file(tiny):
    (tiny.model / "config.json").write_text(json.dumps({**CONFIG, "num_layers": 1}))
    return tiny.file


def assert_same_run(cluster, job, clean, restarts):
    status = cluster.finish(job)
    assert (status["result"], status["restarts"]) == (cluster.status(clean)["result"], restarts)
    ours, theirs = (
        [row["tokens"] for row in cluster.json("metrics", each)] for each in (job, clean)
    )
    assert ours == theirs
    assert "simulated GPU:" not in cluster.jobctl("logs", job).stdout


def test_the_rig_punishes_what_a_gpu_would(gpu):
    assert "[  PASSED  ]" in gpu.run("tests/gpu/rig_test").stdout


@pytest.mark.parametrize("fault", ["kill", "freeze"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_survivors_are_free_within_two_seconds_wherever_a_fault_strikes(
    layout, fault, gpu, job_file
):
    settings = [
        *(f"parallel={layout}", "train.steps=2", "train.micro_batch_tokens=70"),
        *("checkpoint.every=1 step", "data.validation=0.03", "data.test=validation"),
        "generation.max_tokens=2",
    ]
    trials = os.environ.get("MUSTER_FAULT_TRIALS", "24")
    sweep = ["tests/gpu/muster-fault-sweep", job_file, LAYOUTS[layout][0], fault, trials]
    result = gpu.run(*sweep, *settings, timeout=7200)
    print(result.stdout)
    assert "simulated GPU:" not in result.stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_trainer_fails_and_its_peers_keep_their_processes(number, gpu, job_file, tmp_path):
    settings = (*SETTINGS, "resources.ranks=3", "train.steps=300")
    with gpu.cluster(tmp_path / "cluster") as cluster:
        cluster.add_workers(*"abc")
        assert cluster.json("nodes")[0]["health"]["gpus"][0]["name"] == "Tesla P100-PCIE-12GB"
        cluster.finish(clean := cluster.submit(job_file, *settings))
        job = cluster.submit(job_file, *settings)
        before = [rank["pid"] for rank in cluster.await_checkpoint(job)["ranks"]]
        os.kill(before[1], number)
        cluster.await_status(job, lambda status: status["restarts"] == 1, "it is noticed", 20)
        status = cluster.await_status(job, lambda now: now["state"] == "RUNNING", "it goes on", 20)
        assert [rank["pid"] for rank in status["ranks"]][::2] == before[::2]
        assert_same_run(cluster, job, clean, restarts=1)
        assert "took the state of step" in cluster.jobctl("logs", job).stdout


@pytest.mark.parametrize("layout", list(LAYOUTS)[1:])
def test_a_layout_outlives_a_killed_worker_and_a_pause(layout, gpu, job_file, tmp_path):
    ranks, steps = LAYOUTS[layout]
    settings = (*SETTINGS, f"resources.ranks={ranks}", f"parallel={layout}", f"train.steps={steps}")
    with gpu.cluster(tmp_path / "cluster") as cluster:
        cluster.add_workers(*"abcd"[:ranks])
        cluster.finish(clean := cluster.submit(job_file, *settings))
        job = cluster.submit(job_file, *settings)
        cluster.await_step(job, 2)
        cluster.jobctl("pause", job, timeout=20)
        assert cluster.events(job, "rollback") == []
        cluster.jobctl("resume", job)
        cluster.kill(cluster.await_state(job, "RUNNING")["ranks"][1]["node"])
        cluster.add_workers("e")
        assert_same_run(cluster, job, clean, restarts=1)


@pytest.mark.parametrize("layout", ["{shard: vocabulary}", "{shard: all}", "{pipeline: 3}"])
def test_a_layout_goes_on_from_a_snapshot_in_the_same_processes(layout, gpu, job_file, tmp_path):
    ranks, steps = LAYOUTS[layout]
    settings = (f"resources.ranks={ranks}", f"parallel={layout}", f"train.steps={2 * steps}")
    with gpu.cluster(tmp_path / "cluster") as cluster:
        cluster.add_workers(*"abc")
        cluster.finish(clean := cluster.submit(job_file, *settings))
        job = cluster.submit(job_file, *settings)
        cluster.await_step(job, 10)
        before = [rank["pid"] for rank in cluster.status(job)["ranks"]]
        os.kill(before[1], signal.SIGKILL)
        cluster.await_status(job, lambda status: status["restarts"] == 1, "it is noticed", 20)
        status = cluster.await_state(job, "RUNNING")
        assert [rank["pid"] for rank in status["ranks"]][::2] == before[::2]
        assert_same_run(cluster, job, clean, restarts=1)
        assert "took the snapshot of step" in cluster.jobctl("logs", job).stdout


def test_a_cards_error_is_reported_as_that_with_the_nodes_name(gpu, job_file, tmp_path):
    with gpu.cluster(tmp_path / "cluster", b=["SIMULATED_GPU_FAULT=ecc@40"]) as cluster:
        cluster.add_workers("a", "b")
        job = cluster.submit(job_file, "resources.ranks=2")
        cluster.await_status(job, lambda status: status["restarts"] >= 1, "the card fails")
        failure = cluster.events(job, "failure")[0]
        assert failure.startswith("rank 1 on b: GPU 0 (Simulated GPU) of ")
        assert "CUDA error: uncorrectable ECC error" in failure
        cluster.jobctl("drain", "b")
        cluster.add_workers("c")
        cluster.finish(job)


def test_a_lack_of_memory_is_reported_as_that_with_the_nodes_name(gpu, job_file, tmp_path):
    with gpu.cluster(tmp_path / "cluster", b=["SIMULATED_GPU_MEMORY=20000000"]) as cluster:
        cluster.add_workers("a", "b")
        job = cluster.submit(job_file, "resources.ranks=2")
        assert cluster.jobctl("wait", job, check=False).returncode == 100
        assert "on b: out of memory on GPU 0 (Simulated GPU)" in cluster.status(job)["reason"]


def test_the_demo_outlives_its_kill(gpu, tmp_path):
    output = run_demo(tmp_path, {**gpu.env, "MUSTER_BIN": str(gpu.programs)})
    assert "rollback" not in output
    assert "Simulated GPU" in (tmp_path / "model/README.md").read_text()


def test_gpu_checks_cluster_runs_with_every_rank_on_one_card(gpu, tmp_path):
    flags = ["--program", shutil.copy(gpu.build / "bin/muster-device-check", gpu.programs)]
    flags += ["--phase", "cluster=900", "--output", tmp_path]
    env = {**gpu.env, "PYTHON": sys.executable}
    print(run(ROOT / "scripts/gpu-check", *flags, env=env, check=False).stdout)
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["machine"]["hardware"] == "Simulated GPU"
    assert [check["outcome"] for check in results["phases"]["cluster"]["checks"]] == ["passed"] * 6
