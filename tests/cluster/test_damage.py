"""Passing errors destroy nothing, and damage is repaired from whoever has a sound copy."""

import shutil

from support.cluster import Cluster
from support.faults import with_faults
from support.programs import flip_byte, run, set_flags, wait_until


def findings(cluster):
    return cluster.jobctl("doctor", "--no-network", check=False).stdout


def finished_job(cluster, tiny, *overrides):
    """Returns the job, and the name of its weights' blob."""
    cluster.add_workers("a")
    job = cluster.submit(tiny.file, *overrides)
    return job, cluster.finish(job)["result"]["weights_sha256"]


def test_an_error_that_passes_costs_no_checkpoint(long_job, tmp_path):
    faults = tmp_path / "faults"
    with Cluster(tmp_path / "cluster", with_faults(faults)) as cluster:
        job = long_job.start(cluster)
        cluster.jobctl("pause", job)
        step = cluster.await_state(job, "PAUSED")["step"]
        saved = cluster.json("checkpoints", job)
        for shard in (shard for each in saved for shard in each["shards"]):
            (faults / shard["sha256"]).touch()
        cluster.jobctl("resume", job)
        wait_until(lambda: len(cluster.events(job, "failure")) >= 2, "loading has failed twice")
        assert "Cannot allocate memory" in cluster.events(job, "failure")[0]
        assert len(cluster.json("checkpoints", job)) == len(saved)
        shutil.rmtree(faults)
        assert cluster.finish(job)["result"] == long_job.result
        assert f"loaded the checkpoint of step {step}" in cluster.jobctl("logs", job).stdout


def test_checkpoints_that_were_only_out_of_reach_are_taken_back(cluster, long_job, tmp_path):
    job = long_job.start(cluster, "checkpoint.replicas=1")
    cluster.jobctl("pause", job)
    step = cluster.await_state(job, "PAUSED")["step"]
    (away := tmp_path / "away").mkdir()
    for shard in (shard for each in cluster.json("checkpoints", job) for shard in each["shards"]):
        (cluster.blobs("coordinator") / shard["sha256"]).rename(away / shard["sha256"])
        for worker in "ab":
            (cluster.blobs(worker) / shard["sha256"]).unlink(missing_ok=True)
    cluster.jobctl("resume", job)
    cluster.await_status(job, lambda status: status["checkpoint"]["step"] == 0, "all are set aside")
    cluster.jobctl("cancel", job)
    assert len(cluster.losses(job)) == cluster.status(job)["step"] < step
    shutil.copytree(away, cluster.blobs("coordinator"), dirs_exist_ok=True)
    assert f"goes on after step {step}" in cluster.jobctl("resume", job).stderr
    long_job.assert_ends_unharmed(cluster, job, restarts=0)


def test_a_run_with_no_cluster_stops_at_an_error_that_may_pass(tiny, tmp_path):
    output = tmp_path / "out"
    command = ["run", tiny.file, "--output", output, *set_flags(["checkpoint.every=2 steps"])]
    run("muster-trainer", *command)
    (output / "result.json").unlink()
    latest = max((output / "checkpoints").iterdir())
    manifest = latest / "manifest.json"
    manifest.rename(tmp_path / "manifest")
    manifest.mkdir()  # Reading it now fails, but not for what it holds.
    metrics = (output / "metrics.jsonl").read_text()
    assert "Is a directory" in run("muster-trainer", *command, check=False).stderr
    assert (output / "metrics.jsonl").read_text() == metrics


def test_a_finished_model_is_repaired_from_its_replica(cluster, tiny, tmp_path):
    job, weights = finished_job(cluster, tiny)
    sound = (cluster.blobs("coordinator") / weights).read_bytes()
    flip_byte(cluster.blobs("coordinator") / weights)
    cluster.jobctl("export", job, tmp_path / "out")
    assert (tmp_path / "out/model.safetensors").read_bytes() == sound
    assert [path.read_bytes() for path in cluster.blobs("coordinator").glob(weights + "*")] == [
        sound
    ]
    assert "has had to repair 1 blob" in findings(cluster)


def test_the_only_copy_is_set_aside_and_a_backup_repairs_it(cluster, tiny, tmp_path):
    job, weights = finished_job(cluster, tiny, "checkpoint.replicas=1")
    cluster.jobctl("backup", tmp_path / "backup")
    cluster.kill("a")
    flip_byte(cluster.blobs("coordinator") / weights)
    for _ in range(2):
        refusal = cluster.jobctl("export", job, tmp_path / "out", check=False).stderr
        assert f"job {job}'s model.safetensors is missing or damaged" in refusal
        assert "jobctl restore" in refusal
    assert (cluster.blobs("coordinator") / f"{weights}.damaged").exists()
    assert f"job {job}'s model.safetensors" in findings(cluster)
    cluster.jobctl("restore", tmp_path / "backup")
    cluster.jobctl("export", job, tmp_path / "out")
    assert "model.safetensors" not in findings(cluster)


def test_a_second_backup_repairs_the_first(cluster, tiny, tmp_path):
    finished_job(cluster, tiny)
    cluster.jobctl("backup", tmp_path / "backup")
    sound = {path: path.read_bytes() for path in tmp_path.glob("backup/*/blobs/*")}
    for path in sound:
        flip_byte(path)
    assert f"repaired {len(sound)} " in cluster.jobctl("backup", tmp_path / "backup").stderr
    assert {path: path.read_bytes() for path in tmp_path.glob("backup/*/blobs/*")} == sound


def test_a_mirror_and_the_coordinator_repair_each_other_unasked(cluster, tiny, tmp_path):
    mirror = tmp_path / "mirror"
    job, weights = finished_job(cluster, tiny, f"checkpoint.mirror={mirror}")
    wait_until(lambda: cluster.status(job)["mirror"]["current"], "the mirror is up to date")
    cluster.kill("a")
    [mirrored] = mirror.glob(f"*/blobs/{weights}")
    sound = mirrored.read_bytes()

    flip_byte(mirrored)
    wait_until(lambda: "missing or damaged 1 time" in findings(cluster), "the bit is noticed")
    assert mirrored.read_bytes() == sound
    mirror.rename(tmp_path / "gone")
    wait_until(lambda: "missing or damaged 2 times" in findings(cluster), "the loss is noticed")
    assert mirrored.read_bytes() == sound

    cluster.stop("coordinator")
    flip_byte(cluster.blobs("coordinator") / weights)
    cluster.start_coordinator()
    wait_until(lambda: "has had to repair 1 blob" in findings(cluster), "the blobs are checked")
    assert (cluster.blobs("coordinator") / weights).read_bytes() == sound


def test_a_backup_is_not_replaced_by_a_job_that_is_behind_it(cluster, tiny, tmp_path):
    job = cluster.submit(tiny.file)
    cluster.stop("coordinator")
    shutil.copytree(cluster.folder / "coordinator", tmp_path / "earlier/coordinator")
    cluster.start_coordinator()
    cluster.add_workers("a")
    cluster.finish(job)
    cluster.jobctl("backup", tmp_path / "backup")
    files = sorted(tmp_path.glob("backup/*/blobs/*"))
    cluster.kill("a")
    cluster.kill("coordinator")
    with Cluster(tmp_path / "earlier") as earlier:
        assert (
            "has got further" in earlier.jobctl("backup", tmp_path / "backup", check=False).stderr
        )
    assert sorted(tmp_path.glob("backup/*/blobs/*")) == files
