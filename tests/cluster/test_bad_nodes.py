"""One node is half broken, and the job gets round it."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from support.cluster import Cluster
from support.commands import command_job
from support.faults import fill, small_disk, with_faults
from support.needs import root_tool
from support.programs import run, wait_until


@pytest.fixture
def faulty(tmp_path):
    with Cluster(tmp_path / "faulty", with_faults(tmp_path / "faults")) as cluster:
        yield cluster


def pids(cluster, job):
    return {rank["node"]: rank["pid"] for rank in cluster.await_state(job, "RUNNING")["ranks"]}


@pytest.mark.slow
def test_a_rank_that_hangs_inside_a_collective_is_replaced_by_the_spare(faulty, long_job):
    job = long_job.start(faulty, workers="abc")
    faulty.kill("coordinator")  # The next one has only the database to tell the job's pace.
    faulty.start_coordinator()
    ranks = pids(faulty, job)
    os.kill(ranks["a"], signal.SIGSTOP)
    time.sleep(0.5)  # Its peer has got to a collective by then.
    os.kill(ranks["b"], signal.SIGUSR2)
    os.kill(ranks["a"], signal.SIGCONT)
    long_job.assert_ends_unharmed(faulty, job, restarts=1)
    assert faulty.events(job, "failure") == ["rank 1 on b hung, and didn't stop when told to"]
    assert faulty.events(job, "placed")[-1] == "rank 0 on a, rank 1 on c"


def test_an_elastic_job_goes_on_without_a_node_that_runs_out_of_memory(faulty, long_job):
    job = long_job.start(faulty, "resources.ranks={min: 2, max: 3}", workers="abc")
    os.kill(pids(faulty, job)["c"], signal.SIGUSR1)
    status = faulty.finish(job)
    [failure] = faulty.events(job, "failure")
    assert "out of memory" in failure
    assert failure.endswith("the job goes on without c")
    assert (status["restarts"], faulty.events(job, "rollback")) == (0, [])


def test_a_job_that_needs_that_node_saves_before_it_fails(faulty, long_job):
    job = long_job.start(faulty, "checkpoint.every=30 steps")
    os.kill(pids(faulty, job)["b"], signal.SIGUSR1)
    status = faulty.await_state(job, "FAILED")
    assert "out of memory" in status["reason"]
    assert status["checkpoint"]["step"] == status["step"]
    faulty.jobctl("resume", job)
    long_job.assert_ends_unharmed(faulty, job, restarts=0)


def test_a_workers_memory_is_its_control_groups(tiny, tmp_path):
    # In a mount namespace of its own, the worker sees this folder as the control groups'.
    groups = tmp_path / "groups"
    (groups / "memory").mkdir(parents=True)
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        (groups / limit).write_text("1000000\n")
    if "SwapTotal: 0 kB" not in " ".join(Path("/proc/meminfo").read_text().split()):
        pytest.skip("with swap, a trainer counts on more than its control group's memory")
    script = f'{root_tool("mount")} --bind "$0" /sys/fs/cgroup && exec "$@"'
    confined = [root_tool("unshare"), "--mount", "sh", "-c", script, groups]
    with Cluster(tmp_path / "c", launcher=lambda name: confined if name == "a" else []) as cluster:
        cluster.add_workers("a", "b")
        assert cluster.json("nodes")[0]["health"]["memory_bytes"] == 1000000
        job = cluster.submit(tiny.file)
        assert cluster.finish(job)["restarts"] == 0
        assert "the job goes on without a" in cluster.events(job, "failure")[0]


def test_a_copy_of_a_workers_folder_is_refused(cluster, tmp_path):
    cluster.add_workers("a")
    job = cluster.submit(command_job(tmp_path / "job", ["sleep", "600"]))
    before = pids(cluster, job)
    shutil.copytree(cluster.folder / "a", tmp_path / "clone")
    join = ["--join", cluster.folder / "coordinator/join.yaml", "--name", "a"]
    refusal = run(
        "muster-worker", *join, "--state-dir", tmp_path / "clone", check=False, timeout=60
    )
    assert "--state-dir is a copy" in refusal.stderr
    assert (pids(cluster, job), cluster.status(job)["restarts"]) == (before, 0)


def test_a_workers_blob_folder_is_removed_or_cannot_be_made(cluster, tmp_path):
    file = command_job(tmp_path / "job", ["true"])
    cluster.add_workers("a")
    shutil.rmtree(cluster.blobs("a"))
    assert cluster.finish(cluster.submit(file))["restarts"] == 0

    cluster.add_workers("b")
    (tmp_path / "link").symlink_to("nowhere")
    cluster.signal("a", signal.SIGSTOP)
    shutil.rmtree(cluster.blobs("a"))
    (tmp_path / "link").rename(cluster.blobs("a"))
    cluster.signal("a", signal.SIGCONT)
    assert cluster.finish(cluster.submit(file))["restarts"] == 0
    cluster.await_node("a", "QUARANTINED")
    cluster.blobs("a").unlink()
    cluster.await_node("a", "READY")


@pytest.mark.parametrize(("failure", "restarts"), [("false", 1), ("no-such-program", 0)])
def test_a_command_that_dies_on_one_node_is_tried_on_another(failure, restarts, cluster, tmp_path):
    cluster.add_workers("a", "b")
    file = command_job(tmp_path / "job", ["sh", "-c", f"pwd | grep /b/work/ || {failure}"])
    assert cluster.finish(cluster.submit(file))["restarts"] == restarts


@pytest.mark.slow
def test_machines_that_are_suspended_together_go_on(cluster, long_job):
    job = long_job.start(cluster)
    workers = [cluster.processes[name].pid for name in "ab"]
    trainers = list(pids(cluster, job).values())
    for pid in workers + trainers:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(35)  # Longer than a trainer may be silent.
    for pid in workers + trainers:
        os.kill(pid, signal.SIGCONT)
    long_job.assert_ends_unharmed(cluster, job, restarts=0)


@pytest.mark.slow_except("ab")
@pytest.mark.parametrize("full", ["a", "ab"])
def test_a_full_disk_at_the_export_spends_no_restart(full, long_job, tmp_path):
    folder = tmp_path / "cluster"
    with small_disk(folder / "a", 90), small_disk(folder / "b", 90), Cluster(folder) as cluster:
        cluster.add_workers("a", "b")
        job = long_job.submit(cluster, "checkpoint.every=1000 steps")
        cluster.await_step(job, 1)
        fillers = [fill(folder / name, leaving=0) for name in full]
        if full == "ab":
            wait_until(lambda: len(cluster.events(job, "placed")) > 2, "both have tried")
            assert "can't write the finished model" in cluster.events(job, "warning")[-1]
            fillers[0].unlink()
        long_job.assert_ends_unharmed(cluster, job, restarts=0)
        assert cluster.events(job, "rollback") == []


def test_a_worker_follows_a_changed_join_file(cluster, tiny):
    cluster.add_workers("a")
    cluster.kill("coordinator")
    cluster.host = "127.0.0.2"
    cluster.start_coordinator()
    assert cluster.finish(cluster.submit(tiny.file))["state"] == "SUCCEEDED"
