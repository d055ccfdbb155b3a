"""Mirrors and backups in S3, against a real server."""

import hashlib
import json
import math
import shutil

import pytest

from support.cluster import Cluster
from support.programs import wait_until
from support.relay import TcpRelay
from support.s3 import S3Server
from support.tiny import CONFIG


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3") / "server") as server:
        yield server


def assert_sound(s3, folder):
    blobs = [each for each in s3.objects(folder) if "/blobs/" in each.path]
    assert (
        [each.base_name for each in blobs]
        == [hashlib.sha256(s3.read(each.path)).hexdigest() for each in blobs]
        != []
    )


def test_a_job_outlives_an_outage_in_an_upload_and_then_its_cluster(s3, tiny, tmp_path):
    # Its checkpoints are of 26 MB, which go in three parts.
    (tiny.model / "config.json").write_text(json.dumps(CONFIG | {"d_model": 128, "d_ff": 1280}))
    settings = ("train.steps=60", "checkpoint.every=1000 steps")
    with (
        TcpRelay(s3.address) as relay,
        Cluster(tmp_path / "old", env=s3.env(relay.server_address[1])) as old,
    ):

        def await_mirror(condition):
            wait_until(lambda: condition(old.status(job)["mirror"]), "the mirror has got there")

        old.add_workers("a")
        clean = old.finish(old.submit(tiny.file, *settings))["result"]
        job = old.submit(tiny.file, *settings, "checkpoint.mirror=s3://lab/mirror/")
        old.await_step(job, 1)
        relay.silent_after = relay.carried + 15_000_000
        old.jobctl("pause", job)
        wait_until(lambda: relay.carried >= relay.silent_after, "the second part is on its way")
        s3.kill()
        relay.silent_after = math.inf
        await_mirror(lambda state: state["error"])
        s3.start()
        await_mirror(lambda state: state["current"] and not state["error"])
        step = old.status(job)["step"]
        assert "very-secret" not in old.jobctl("events", job).stdout
    shutil.rmtree(old.folder)
    assert_sound(s3, "lab/mirror")

    with Cluster(tmp_path / "new", env=s3.env()) as new:
        new.jobctl("restore", "s3://lab/mirror", env=s3.env())
        assert 0 < new.status(job)["step"] == step < 60
        new.add_workers("b")
        new.jobctl("resume", job)
        assert new.finish(job)["result"] == clean
        wait_until(lambda: new.status(job)["mirror"]["current"], "the result is mirrored")
        new.kill("b")
        (new.blobs("coordinator") / clean["weights_sha256"]).unlink()
        new.jobctl("export", job, tmp_path / "model")


def test_a_backup_is_repaired_and_restored_and_mistakes_are_named(s3, cluster, tiny, tmp_path):
    def said(*words, **changes):
        result = cluster.jobctl(*words, env=s3.env() | changes, check=False)
        return result.returncode, result.stderr

    cluster.add_workers("a")
    result = cluster.finish(cluster.submit(tiny.file))["result"]
    assert said("backup", "s3://lab/a b/ж")[0] == 0
    [weights] = (
        each for each in s3.objects("lab/a b/ж") if each.base_name == result["weights_sha256"]
    )
    s3.write(weights.path, bytes(weights.size))
    with Cluster(tmp_path / "new") as new:
        assert (
            "damaged" in new.jobctl("restore", "s3://lab/a b/ж", env=s3.env(), check=False).stderr
        )
        assert "repaired 1 " in said("backup", "s3://lab/a b/ж")[1]
        new.jobctl("restore", "s3://lab/a b/ж", env=s3.env())
        assert new.status(1)["result"] == result
    code, text = said("backup", "s3://lab/other", AWS_SECRET_ACCESS_KEY="wrong")
    assert (code, "AWS_SECRET_ACCESS_KEY" in text) == (1, True)
    assert "holds no backup" in said("restore", "s3://lab/nothing")[1]
