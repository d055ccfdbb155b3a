"""The coordinator's database is lost, damaged, or put back from an older copy."""

import contextlib
import os
import shutil
import signal
import sqlite3
import sys

import pytest

from support.cluster import Cluster
from support.commands import command_job, log_of
from support.faults import fill, small_disk
from support.programs import run, wait_until


def copy_database(cluster, to):
    with (
        contextlib.closing(sqlite3.connect(cluster.folder / "coordinator/muster.db")) as live,
        contextlib.closing(sqlite3.connect(to)) as copy,
    ):
        live.backup(copy)
    return to


def put_back(cluster, copy):
    for file in ("muster.db", "muster.db-wal", "muster.db-shm"):
        (cluster.folder / "coordinator" / file).unlink(missing_ok=True)
    shutil.copy(copy, cluster.folder / "coordinator/muster.db")


def await_own_copy(cluster, job, state):
    copy = cluster.folder / "coordinator/muster.db.copy"

    def has_it():
        with contextlib.closing(sqlite3.connect(copy)) as database:
            rows = database.execute("SELECT state FROM jobs WHERE id = ?", [job]).fetchall()
        return rows == [(state,)]

    wait_until(lambda: copy.exists() and has_it(), "the copy is up to date")
    return copy


def age_blobs(cluster):
    blobs = sorted(cluster.blobs("coordinator").iterdir())
    for blob in blobs:
        os.utime(blob, (10**9, 10**9))
    return blobs


def test_a_new_database_beside_blobs_is_refused_and_its_copy_recovers(cluster, tiny, tmp_path):
    cluster.add_workers("a")
    job = cluster.submit(tiny.file)
    result = cluster.finish(job)["result"]
    copy = await_own_copy(cluster, job, "SUCCEEDED")
    cluster.stop("coordinator")
    blobs = age_blobs(cluster)
    database = copy.with_name("muster.db")
    sound = database.read_bytes()
    for contents in (None, b"", b"not a database" * 100, sound[:4096] + bytes(len(sound) - 4096)):
        database.unlink() if contents is None else database.write_bytes(contents)
        refusal = run("muster-coordinator", "--state-dir", copy.parent, check=False, timeout=30)
        assert refusal.returncode == 2
        assert f"copy {copy} to muster.db" in refusal.stderr
        assert sorted(cluster.blobs("coordinator").iterdir()) == blobs

    put_back(cluster, copy)
    cluster.start_coordinator("--network-disk")
    assert cluster.finish(job)["result"] == result
    cluster.jobctl("export", job, tmp_path / "model")
    await_own_copy(cluster, cluster.submit(tiny.file, "resources.ranks=2"), "PENDING")
    assert not copy.with_name("muster.db-shm").exists()


def test_an_older_database_costs_no_newer_blob_and_no_newer_copy(cluster, tiny, tmp_path):
    older = copy_database(cluster, tmp_path / "older")
    cluster.add_workers("a")
    job = cluster.submit(tiny.file)
    cluster.finish(job)
    await_own_copy(cluster, job, "SUCCEEDED")
    cluster.stop("coordinator")
    blobs = age_blobs(cluster)
    put_back(cluster, older)
    cluster.start_coordinator()
    later = cluster.submit(command_job(tmp_path / "command", ["true"]))
    assert later > job
    await_own_copy(cluster, later, "SUCCEEDED")  # The blobs have been looked over by now.
    assert all(blob.exists() for blob in blobs)
    [newer] = cluster.folder.glob("coordinator/muster.db.newer-*")
    findings = cluster.jobctl("doctor", "--no-network", check=False).stdout
    assert str(newer) in findings
    assert "removed 0 blobs" in cluster.jobctl("clean").stderr

    # The other database has as many events by now, and is set aside in its turn.
    for _ in range(3):
        cluster.finish(cluster.submit(tmp_path / "command/job.yaml"))
    cluster.stop("coordinator")
    put_back(cluster, newer)
    newer.unlink()
    cluster.start_coordinator()
    assert "removed 0 blobs" in cluster.jobctl("clean").stderr
    [other] = cluster.folder.glob("coordinator/muster.db.newer-*")
    other.unlink()
    assert "no job names 2 blobs" in cluster.jobctl("doctor", "--no-network", check=False).stdout
    assert "removed 2 blobs" in cluster.jobctl("clean").stderr  # The command's folders.
    assert sorted(cluster.blobs("coordinator").iterdir()) == blobs
    cluster.jobctl("export", job, tmp_path / "model")


def test_a_log_that_belongs_to_another_database_is_not_written_into_it(cluster, tiny):
    cluster.submit(tiny.file)
    cluster.kill("coordinator")
    database = cluster.folder / "coordinator/muster.db"
    database.write_bytes(before := database.read_bytes()[:4096] + bytes(100_000))
    assert (
        run(
            "muster-coordinator", "--state-dir", database.parent, check=False, timeout=30
        ).returncode
        == 2
    )
    assert database.read_bytes() == before


def test_a_database_that_is_removed_while_in_use_loses_no_job(cluster, tiny):
    job = cluster.submit(tiny.file)
    (cluster.folder / "coordinator/muster.db").unlink()
    assert cluster.processes["coordinator"].wait(timeout=60) == 1
    put_back(cluster, cluster.folder / "coordinator/muster.db.copy")
    cluster.start_coordinator()
    assert cluster.status(job)["state"] == "PENDING"


def test_a_reused_id_does_not_get_the_forgotten_jobs_process(cluster, tmp_path):
    def saying(word, seconds):
        script = f"echo {word}; sleep {seconds}; echo {word} >checkpoints/said"
        return command_job(tmp_path / word, ["sh", "-c", script])

    cluster.add_workers("a")
    older = copy_database(cluster, tmp_path / "older")
    forgotten = cluster.submit(saying("first", 600))
    cluster.await_state(forgotten, "RUNNING")
    cluster.signal("a", signal.SIGSTOP)  # So that its first orders are for the new job.
    cluster.kill("coordinator")
    put_back(cluster, older)
    (cluster.folder / "coordinator/muster.db.copy").unlink(missing_ok=True)
    cluster.start_coordinator()
    job = cluster.submit(saying("second", 0))
    cluster.signal("a", signal.SIGCONT)
    assert job == forgotten
    cluster.jobctl("wait", job, "--timeout", "1m")
    cluster.jobctl("export", job, tmp_path / "out")
    assert (tmp_path / "out/said").read_text() == "second\n"
    assert log_of(cluster, job) == ["second"]


def test_a_job_that_was_running_goes_on_with_no_blame_and_no_hole(cluster, long_job, tmp_path):
    job = long_job.start(cluster)
    older = copy_database(cluster, tmp_path / "older")
    cluster.await_step(job, cluster.status(job)["step"] + 60)
    cluster.kill("coordinator")
    put_back(cluster, older)
    cluster.start_coordinator()
    long_job.assert_ends_unharmed(cluster, job, restarts=0)
    assert "put back from an older copy" in cluster.events(job, "failure")[0]


@pytest.fixture
def cluster_on_a_small_disk(tmp_path):
    with small_disk(tmp_path / "small/coordinator", 100), Cluster(tmp_path / "small") as cluster:
        yield cluster


def test_a_long_log_is_deleted_from_a_nearly_full_disk(cluster_on_a_small_disk, tmp_path):
    cluster = cluster_on_a_small_disk
    cluster.add_workers("a")
    script = "for line in range(10000): print('x' * 3000)"
    job = cluster.submit(command_job(tmp_path / "job", [sys.executable, "-c", script]))
    cluster.finish(job)
    cluster.stop("coordinator")  # Which empties the database's log.
    cluster.start_coordinator()
    wait_until(lambda: "is behind" in (cluster.folder / "coordinator.log").read_text(), "no copy")
    fill(cluster.folder / "coordinator", leaving=3_000_000)
    cluster.jobctl("delete", job)
    assert cluster.json("list") == []
    assert b"x" * 100 not in (cluster.folder / "coordinator/muster.db").read_bytes()
