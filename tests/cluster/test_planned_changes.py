"""Pausing, draining, rebooting and resizing lose no step and spend no restart."""

import pytest


def assert_no_step_lost(cluster, job):
    assert cluster.events(job, "rollback") == []
    assert cluster.events(job, "failure") == []


def test_pause_frees_the_slots_and_resume_goes_on(cluster, long_job):
    job = long_job.start(cluster)
    cluster.jobctl("pause", job)
    status = cluster.status(job)
    assert (status["state"], status["ranks"]) == ("PAUSED", [])
    assert status["checkpoint"]["step"] == status["step"]
    cluster.jobctl("resume", job)
    long_job.assert_ends_unharmed(cluster, job, restarts=0)
    assert_no_step_lost(cluster, job)


@pytest.mark.slow_except("drain-live", "SIGTERM-checkpoint")
@pytest.mark.parametrize("mode", ["live", "checkpoint"])
@pytest.mark.parametrize("how", ["drain", "SIGTERM"])
def test_a_rank_moves_off_its_node(how, mode, cluster, long_job):
    job = long_job.start(cluster, f"recovery.mode={mode}", workers="abc")
    if how == "drain":
        cluster.jobctl("drain", "a")
        cluster.await_node("a", "DRAINED")
    else:
        cluster.stop("a")
    cluster.await_status(
        job, lambda status: {rank["node"] for rank in status["ranks"]} == {"b", "c"}, "it moved"
    )
    long_job.assert_ends_unharmed(cluster, job, restarts=0)
    assert_no_step_lost(cluster, job)


def test_a_job_waits_for_a_drained_node_and_says_so(cluster, long_job):
    job = long_job.start(cluster)
    cluster.jobctl("drain", "b")
    assert (
        cluster.await_state(job, "PENDING")["reason"]
        == "needs 2 slots; it has 1, 0 are free, b is drained"
    )
    cluster.jobctl("undrain", "b")
    long_job.assert_ends_unharmed(cluster, job, restarts=0)


def test_a_checkpoint_of_two_ranks_resumes_on_three(cluster, long_job):
    job = long_job.start(cluster, workers="abc")
    cluster.jobctl("pause", job)
    step = cluster.status(job)["step"]
    assert cluster.jobctl("resume", job, "--set", "train.seed=1", check=False).returncode == 2
    cluster.jobctl("resume", job, "--set", "resources.ranks=3")
    long_job.assert_ends_close(cluster, job, step)
    assert [row["ranks"] for row in cluster.json("metrics", job)] == [2] * step + [3] * (400 - step)


def test_an_elastic_job_shrinks_and_grows_back(cluster, long_job):
    job = long_job.start(cluster, "resources.ranks={min: 1, max: 2}", "train.steps=100000")
    cluster.kill("a")

    def trains_on(ranks):
        def reached(status):
            return status["state"] == "RUNNING" and len(status["ranks"]) == ranks

        cluster.await_step(job, cluster.await_status(job, reached, f"{ranks} ranks")["step"] + 20)

    trains_on(1)
    cluster.add_workers("c")
    trains_on(2)
    cluster.jobctl("cancel", job)
    assert cluster.status(job)["restarts"] == 1
    assert cluster.events(job, "rollback") == []
    rows = cluster.json("metrics", job)
    assert [row["step"] for row in rows] == list(range(1, len(rows) + 1))
    assert {row["ranks"] for row in rows} == {1, 2}

    steady = long_job.submit(cluster, "train.steps=100000")
    cluster.await_step(steady, len(rows))
    expected = cluster.json("metrics", steady)[: len(rows)]
    assert [row["tokens"] for row in rows] == [row["tokens"] for row in expected]
    compared = next(row["step"] for row in rows if row["ranks"] == 1) + 19
    assert [row["loss"] for row in rows[:compared]] == pytest.approx(
        [row["loss"] for row in expected[:compared]], rel=1e-4
    )
