"""Models by Hub name, against a stand-in for the Hub."""

import hashlib
import json

import pytest
from huggingface_hub import hf_hub_download

from support.cluster import Cluster
from support.fake_hub import COMMIT, NAME, FakeHub
from support.programs import flip_byte, run, set_flags, train, wait_until

FROM_HUB = (f"model.from={NAME}", "model.init=pretrained", "train.steps=2")
WEIGHTS = "model.safetensors"


@pytest.fixture
def hub(tiny, tmp_path):
    folder = train(tiny.file, tmp_path / "published", "train.steps=1").model
    hub = FakeHub(folder)
    hub.env = hub.environment(tmp_path / "hf")
    hub.cache = tmp_path / "hf/hub"
    hub.cached = hub.cache / "models--lab--tiny/snapshots" / COMMIT / WEIGHTS
    yield hub
    hub.close()


def failure(tiny, scratch, env, *overrides):
    flags = set_flags([*FROM_HUB, *overrides])
    result = run(
        "muster-trainer", "run", tiny.file, "--output", scratch / "no", *flags, env=env, check=False
    )
    assert result.returncode != 0
    return result.stderr


def test_the_cache_is_the_one_that_huggingface_hub_reads(hub, tiny, tmp_path):
    train(tiny.file, tmp_path / "first", *FROM_HUB, env=hub.env)
    assert hf_hub_download(NAME, WEIGHTS, cache_dir=hub.cache, local_files_only=True) == str(
        hub.cached
    )
    assert hub.cached.read_bytes() == hub.files[WEIGHTS]
    train(tiny.file, tmp_path / "second", *FROM_HUB, env=hub.env)
    assert len(hub.downloads) == 1


def test_a_download_by_huggingface_hub_is_reused(hub, tiny, tmp_path):
    hf_hub_download(NAME, WEIGHTS, cache_dir=hub.cache, endpoint=hub.endpoint)
    train(tiny.file, tmp_path / "out", *FROM_HUB, env=hub.env)
    assert len(hub.downloads) == 1


def test_a_renamed_repository_is_followed(hub, tiny, tmp_path):
    train(tiny.file, tmp_path / "out", *FROM_HUB, "model.from=lab/renamed", env=hub.env)
    assert len(hub.downloads) == 1


def test_retries_and_resumes(hub, tiny, tmp_path):
    hub.errors, hub.damage = [503, 429], ["cut", "cut"]
    train(tiny.file, tmp_path / "out", *FROM_HUB, env=hub.env)
    size = len(hub.files[WEIGHTS])
    expected = [None, f"bytes={size // 2}-", f"bytes={size // 2 + size // 4}-"]
    assert [headers["Range"] for headers in hub.downloads] == expected
    assert hub.cached.read_bytes() == hub.files[WEIGHTS]


@pytest.mark.parametrize("damage", [["flip"], ["cut", "ignore range"]], ids=str)
def test_wrong_bytes_never_reach_the_cache(damage, hub, tiny, tmp_path):
    hub.damage = list(damage)
    train(tiny.file, tmp_path / "out", *FROM_HUB, env=hub.env)
    assert hub.cached.read_bytes() == hub.files[WEIGHTS]
    assert len(hub.downloads) == 2


def test_a_damaged_cache_is_repaired_and_serves_when_the_hub_is_down(hub, tiny, tmp_path):
    first = train(tiny.file, tmp_path / "first", *FROM_HUB, env=hub.env)
    flip_byte(hub.cached)
    assert train(tiny.file, tmp_path / "second", *FROM_HUB, env=hub.env).result == first.result
    hub.close()
    assert train(tiny.file, tmp_path / "third", *FROM_HUB, env=hub.env).result == first.result


def test_refusals_name_the_way_out(hub, tiny, tmp_path):
    assert "check the name" in failure(tiny, tmp_path, hub.env, "model.from=lab/tinny")
    assert "check model.revision" in failure(tiny, tmp_path, hub.env, "model.revision=v2")
    assert "HF_HUB_OFFLINE" in failure(tiny, tmp_path, {**hub.env, "HF_HUB_OFFLINE": "1"})
    hub.token = "hf_secret"
    assert "set HF_TOKEN" in failure(tiny, tmp_path, hub.env)


def test_the_cluster_fetches_with_the_submitters_token_and_then_forgets_it(hub, tiny, tmp_path):
    hub.token = "hf_secret0123456789"
    hub.gate.clear()
    weights = hub.files[WEIGHTS]
    half = len(weights) // 2
    # By name, since the small files before it are also incomplete for a moment.
    partial = hub.cached.parents[2] / f"blobs/{hashlib.sha256(weights).hexdigest()}.incomplete"
    with Cluster(tmp_path / "cluster", hub.env) as cluster:
        submit = ["submit", tiny.file, *set_flags(FROM_HUB)]
        assert cluster.jobctl(*submit, "--wait", env=hub.env, check=False).returncode == 100
        job = int(cluster.jobctl(*submit, env={"HF_TOKEN": hub.token}).stdout)

        # The coordinator dies in the middle of the download, and goes on from there.
        wait_until(lambda: partial.exists() and partial.stat().st_size == half, "half has arrived")
        assert cluster.status(job)["reason"].startswith("fetching ")
        cluster.kill("coordinator")
        hub.gate.set()
        cluster.start_coordinator()
        cluster.add_workers("a")
        assert cluster.finish(job)["inputs"]["model_commit"] == COMMIT
        assert [headers["Range"] for headers in hub.downloads] == [None, f"bytes={half}-"]

    # Once the processes are dead, since a live worker removes a finished job's files.
    assert all(headers["Authorization"] is None for headers in hub.downloads)
    files = [path for path in cluster.folder.rglob("*") if path.is_file()]
    assert [path for path in files if hub.token.encode() in path.read_bytes()] == []


def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_fetched(hub, tiny, tmp_path):
    config = {**json.loads(hub.files["config.json"]), "d_model": 131072, "d_ff": 1048576}
    hub.files["config.json"] = json.dumps(config).encode()
    with Cluster(tmp_path / "cluster", hub.env) as cluster:
        cluster.add_workers("a")
        job = cluster.submit(tiny.file, *FROM_HUB)
        assert "this job can't fit" in cluster.await_state(job, "FAILED")["reason"]
    assert hub.downloads == []
