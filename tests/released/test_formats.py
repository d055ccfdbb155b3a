"""What each release stored opens whole.

write_release.py makes the folders beside this file. Of 6da13b3 only checkpoint format 1 was
released, so its folder has only the output of `muster-trainer run`, on two ranks.
"""

import hashlib
import json
import re
import shutil
from pathlib import Path

import pytest

from support.cluster import Cluster
from support.programs import Trained, run

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/run"))
with_a_cluster = pytest.mark.parametrize(
    "release",
    [folder for folder in RELEASES if (folder / "said.json").exists()],
    ids=lambda folder: folder.name,
    indirect=True,
)
# Whatever else a later release shows, it must show these as that one did.
LASTING = ("id", "state", "step", "total_steps", "spec", "inputs", "result")


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


def assert_contains(now, then):
    if isinstance(then, dict):
        for key, value in then.items():
            assert_contains(now[key], value)
    else:
        assert now == then


def hash_of(model):
    return hashlib.sha256((model / "model.safetensors").read_bytes()).hexdigest()


def assert_has_both_jobs(cluster, release):
    said = json.loads((release / "said.json").read_text())
    finished, paused = said["jobs"]
    for job in said["jobs"]:
        assert_contains(cluster.status(job["id"]), {key: job[key] for key in LASTING if key in job})
    assert cluster.losses(1) == said["losses"][0]
    assert "parameters on cpu" in cluster.jobctl("logs", 1).stdout
    cluster.jobctl("export", 1, release / "export")
    assert hash_of(release / "export") == finished["result"]["weights_sha256"]

    cluster.add_workers("c", "d")
    cluster.jobctl("resume", 2)
    assert cluster.finish(2)["restarts"] == 0
    # Another processor rounds differently, and that grows with the steps.
    ours, theirs, step = cluster.losses(2), said["losses"][1], paused["step"]
    assert ours[:step] == theirs[:step]
    assert ours[: step + 20] == pytest.approx(theirs[: step + 20], rel=1e-5)


@with_a_cluster
def test_its_database_opens_and_the_paused_job_finishes(release):
    with Cluster(release) as cluster:
        assert_has_both_jobs(cluster, release)


@with_a_cluster
def test_its_backup_is_restored_and_the_paused_job_finishes(release, cluster):
    assert cluster.jobctl("restore", release / "backup").stdout.split() == ["1", "2"]
    assert_has_both_jobs(cluster, release)


def assert_goes_on_alike(cluster, folder):
    cluster.jobctl("restore", folder / "backup")
    tokens, losses = zip(*json.loads((folder / "steps.json").read_text()), strict=True)
    assert cluster.status(1)["step"] == len(tokens) - 20
    cluster.add_workers("a")
    cluster.jobctl("resume", 1, check=False)
    cluster.finish(1)
    rows = cluster.json("metrics", 1)[: len(tokens)]
    assert tuple(row["tokens"] for row in rows) == tokens
    assert [row["loss"] for row in rows] == pytest.approx(losses, rel=1e-5)


@with_a_cluster
def test_its_paused_chat_job_goes_on_with_the_prompts_that_it_began_with(release, cluster):
    assert_goes_on_alike(cluster, release / "chat")
    assert not any("read differently" in text for text in cluster.events(1, "warning"))


@with_a_cluster
def test_its_paused_translation_job_keeps_its_split_and_vocabulary_and_warns(release, cluster):
    assert_goes_on_alike(cluster, release / "translation")
    cluster.jobctl("export", 1, release / "export")
    assert json.loads((release / "translation/said.json").read_text()) == {
        "test": cluster.status(1)["result"]["test"]["sha256"],
        "vocab_size": json.loads((release / "export/config.json").read_text())["vocab_size"],
    }
    assert "its data is now read differently" in cluster.events(1, "warning")[-1]


def test_its_output_folder_is_read_and_resumed(release):
    def run_again():
        flags = ["--output", release / "run", "--set", "checkpoint.every=12 steps"]
        return run("muster-trainer", "run", release / "job/tiny.yaml", *flags)

    then = Trained(release / "run")
    assert json.loads(run_again().stdout) == then.result
    assert hash_of(then.model) == then.result["weights_sha256"]
    (release / "run/result.json").unlink()
    assert "loaded the checkpoint of step 12" in run_again().stderr
    assert Trained(release / "run").losses == pytest.approx(then.losses, rel=1e-5)


def test_it_holds_no_credential_and_no_absolute_path(release):
    for file in filter(Path.is_file, release.rglob("*")):
        assert file.name not in ("identity.json", "client.yaml", "join.yaml")
        assert not re.search(rb"PRIVATE KEY|/(tmp|home|root|work)/", file.read_bytes()), file
