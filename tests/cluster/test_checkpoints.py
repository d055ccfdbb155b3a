"""Checkpoints outlive damage, and don't pile up."""

import shutil
import signal

import pytest

from support.cluster import Cluster
from support.faults import fill, small_disk
from support.programs import flip_byte, train, wait_until, write_lines
from support.tiny import rows


def cancelled_with_two_checkpoints(cluster, long_job, *overrides, workers="ab"):
    job = long_job.start(cluster, *overrides, workers=workers)
    cluster.await_checkpoint(job, 50)
    cluster.jobctl("cancel", job)
    return job, cluster.json("checkpoints", job)


def test_a_damaged_copy_falls_back_to_another(cluster, long_job):
    job, (_, latest) = cancelled_with_two_checkpoints(cluster, long_job)
    first, second = latest["shards"]
    flip_byte(cluster.blobs("coordinator") / first["sha256"])
    flip_byte(cluster.blobs(second["nodes"][0]) / second["sha256"])
    cluster.jobctl("resume", job)
    long_job.assert_ends_unharmed(cluster, job, restarts=0)
    assert f"loaded the checkpoint of step {latest['step']}" in cluster.jobctl("logs", job).stdout


def test_with_every_copy_damaged_the_one_before_is_used(cluster, long_job):
    job, (earlier, latest) = cancelled_with_two_checkpoints(cluster, long_job)
    shard = latest["shards"][1]
    for holder in ("coordinator", *shard["nodes"]):
        flip_byte(cluster.blobs(holder) / shard["sha256"])
    cluster.jobctl("resume", job)
    long_job.assert_ends_unharmed(cluster, job, restarts=0)
    assert f"checkpoint of step {latest['step']} is unusable" in cluster.events(job, "failure")[0]
    assert f"loaded the checkpoint of step {earlier['step']}" in cluster.jobctl("logs", job).stdout


def test_every_worker_loses_its_disk(cluster, long_job):
    job = long_job.start(cluster)
    for name in "ab":  # Together, or the second would report the first's death and be a second one.
        cluster.signal(name, signal.SIGKILL)
    for name in "ab":
        cluster.kill(name)
        shutil.rmtree(cluster.folder / name)
    cluster.add_workers("a", "b")
    long_job.assert_ends_unharmed(cluster, job, restarts=1)
    assert "loaded the checkpoint" in cluster.jobctl("logs", job).stdout


def test_a_lost_holders_copies_are_made_again(cluster, long_job):
    job, _ = cancelled_with_two_checkpoints(
        cluster, long_job, "checkpoint.replicas=3", workers="abc"
    )

    def has_two_copies_on(nodes):
        shards = [shard for saved in cluster.json("checkpoints", job) for shard in saved["shards"]]
        return all(
            sum(
                (cluster.blobs(node) / shard["sha256"]).exists()
                for node in shard["nodes"]
                if node in nodes
            )
            >= 2
            for shard in shards
        )

    wait_until(lambda: has_two_copies_on("abc"), "two workers hold each shard")
    cluster.kill("a")
    wait_until(lambda: has_two_copies_on("bc"), "the two that are left hold each shard")


def test_old_checkpoints_and_deleted_jobs_leave_the_disks(cluster, long_job):
    job = long_job.start(cluster)
    cluster.finish(job)
    assert [saved["step"] for saved in cluster.json("checkpoints", job)] == [350, 375]

    def large_blobs(name):
        return sum(blob.stat().st_size > 100_000 for blob in cluster.blobs(name).iterdir())

    def await_counts(*counts):
        def reached():
            try:
                return tuple(large_blobs(name) for name in ("coordinator", "a", "b")) == counts
            except FileNotFoundError:
                return False

        wait_until(reached, f"{counts} large blobs are left")

    await_counts(5, 1, 0)  # Two checkpoints of two shards, and the model with its replica.
    cluster.jobctl("delete", job, "--checkpoints")
    await_counts(1, 1, 0)
    cluster.jobctl("delete", job)
    await_counts(0, 0, 0)
    wait_until(lambda: not any(cluster.blobs("coordinator").iterdir()), "no blob is left")
    assert cluster.jobctl("status", job, check=False).returncode == 102


def test_the_best_is_kept_and_exports_as_the_job_would_have(cluster, tiny, tmp_path):
    # Three examples are soon learned by heart, so the validation loss is lowest early on.
    write_lines(tiny.data, rows(3))
    write_lines(tiny.folder / "held-out.jsonl", rows(10, seed=1))
    settings = (
        "data.validation=held-out.jsonl",
        "train.schedule=constant",
        "checkpoint.every=5 steps",
    )
    cluster.add_workers("a", slots=3)
    job = cluster.submit(tiny.file, *settings, "resources.ranks=3", "train.steps=60")
    cluster.finish(job)
    best, *last = cluster.json("checkpoints", job)
    assert [saved["step"] for saved in last] == [50, 55]
    assert best["best"]
    scores = [float(event.split()[-1]) for event in cluster.events(job, "checkpoint")]
    assert best["validation_loss"] == pytest.approx(min(scores), abs=1e-4)
    train(tiny.file, tmp_path / "alone", *settings, "train.steps=60")
    kept = sorted(
        int(path.name.split("-")[1]) for path in (tmp_path / "alone/checkpoints").iterdir()
    )
    assert kept == [best["step"], 50, 55]

    shorter = cluster.submit(
        tiny.file, *settings, "resources.ranks=3", f"train.steps={best['step']}"
    )
    assert cluster.finish(shorter)["result"]["validation_loss"] == best["validation_loss"]
    cluster.jobctl("export", job, tmp_path / "early", "--step", best["step"])
    cluster.jobctl("export", shorter, tmp_path / "ended")
    early, ended = (
        {
            path.name: path.read_bytes()
            for path in (tmp_path / name).iterdir()
            if path.suffix not in (".md", ".muster")
        }
        for name in ("early", "ended")
    )
    assert early == ended
    assert (
        "50, 55" in cluster.jobctl("export", job, tmp_path / "no", "--step", 51, check=False).stderr
    )


def test_on_a_full_disk_saves_fail_and_everything_else_goes_on(long_job, tmp_path):
    with small_disk(tmp_path / "cluster/coordinator", 80) as disk, Cluster(disk.parent) as cluster:
        cluster.add_workers("a", "b")
        earlier = long_job.submit(cluster, "train.steps=5")
        cluster.finish(earlier)
        job = long_job.submit(cluster)
        cluster.await_checkpoint(job)
        filler = fill(disk, leaving=25_000_000)

        def has_warned(words):
            return any(
                words in text and "is full" in text for text in cluster.events(job, "warning")
            )

        wait_until(lambda: has_warned("can't copy step"), "a save fails")
        wait_until(lambda: has_warned("the finished model waits"), "training is over")
        saved = cluster.status(job)["checkpoint"]["step"]
        assert 25 <= saved < 375
        cluster.jobctl("export", job, tmp_path / "saved", "--step", saved)
        cluster.jobctl("export", earlier, tmp_path / "earlier")
        cluster.jobctl("delete", earlier)
        filler.unlink()
        long_job.assert_ends_unharmed(cluster, job, restarts=0)
