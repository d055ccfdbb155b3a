"""Models by Hub name, against a stand-in for the Hub."""

import hashlib
import json
import re
import shlex
import sys
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import GatedRepoError

from support.cluster import Cluster
from support.fake_hub import COMMIT, NAME, NOT_AUTHORIZED, NOT_LOGGED_IN, FakeHub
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


def rate_limit(seconds):
    return 429, {"RateLimit": f'"resolvers";r=0;t={seconds}'}


@pytest.mark.parametrize(
    "refusal",
    [
        lambda: rate_limit(2),
        lambda: (429, {"Retry-After": 2, "RateLimit": '"api";r=7;t=200'}),
        lambda: (503, {"Retry-After": formatdate(time.time() + 4, usegmt=True)}),
    ],
    ids=["RateLimit", "Retry-After", "a date"],
)
def test_the_hub_is_left_alone_for_as_long_as_it_asks(refusal, hub, tiny):
    hub.errors = [refusal()]
    result = run("jobctl", "plan", tiny.file, *set_flags(FROM_HUB), "--memory", "12GB", env=hub.env)
    assert "for the Hub's rate limit" in result.stderr
    (refused, _), (again, _), *_ = hub.requests
    assert 2 < again - refused < 60


def test_rate_limits_do_not_count_as_failures(hub, tiny, tmp_path):
    hub.errors = [503, 503, 429, (429, {"Retry-After": "soon"}), 503]
    train(tiny.file, tmp_path / "out", *FROM_HUB, env=hub.env)


def test_a_job_says_that_it_waits_for_a_rate_limit_and_can_be_cancelled(hub, tiny, tmp_path):
    hub.errors = [rate_limit(299)]
    with Cluster(tmp_path / "cluster", hub.env) as cluster:
        job = cluster.submit(tiny.file, *FROM_HUB)
        waiting = r"waiting 4m\d\ds for the Hub's rate limit.*HF_TOKEN raises the limit"
        cluster.await_status(job, lambda status: re.search(waiting, status["reason"]), "it waits")
        cluster.jobctl("cancel", job)
        cluster.stop("coordinator")
    assert len(hub.requests) == 1


def test_a_wait_of_hours_is_left_to_the_user_unless_the_cache_serves(hub, tiny, tmp_path):
    hub.errors = [(429, {"Retry-After": 7200})]
    assert "wait 2h00m or set HF_TOKEN" in failure(tiny, tmp_path, hub.env)
    train(tiny.file, tmp_path / "first", *FROM_HUB, env=hub.env)
    hub.errors, hub.requests = [rate_limit(299)], []
    train(tiny.file, tmp_path / "second", *FROM_HUB, env=hub.env)
    assert len(hub.requests) == 1


def test_a_licence_is_told_from_a_token(hub, tiny, tmp_path):
    hub.gated, hub.token, hub.other_tokens = True, "hf_accepted", ["hf_other"]
    with pytest.raises(GatedRepoError):
        hf_hub_download(NAME, WEIGHTS, cache_dir=hub.cache, endpoint=hub.endpoint, token=False)

    def refusal(token):
        return failure(tiny, tmp_path, {**hub.env, "HF_TOKEN": token})

    missing, unaccepted = refusal(""), refusal("hf_other")
    assert NOT_LOGGED_IN in missing
    assert "and set HF_TOKEN" in missing
    assert NOT_AUTHORIZED in unaccepted
    assert f"accept its licence at {hub.endpoint}/{NAME}" in unaccepted
    assert "HF_TOKEN" not in unaccepted
    assert "invalid or has expired" in refusal("hf_revoked")
    words = "Please enable access to public gated repositories in your fine-grained token settings"
    hub.errors = [(403, {"X-Error-Message": words})]
    assert "let the token read gated repositories" in refusal("hf_accepted")


def test_the_hubs_own_words_are_shown_without_the_token(hub, tiny, tmp_path):
    hub.errors = [(451, {"X-Error-Message": "Withdrawn,\x1b[2J says hf_secret"})]
    message = failure(tiny, tmp_path, {**hub.env, "HF_TOKEN": "hf_secret"})
    assert 'HTTP 451, "Withdrawn,' in message
    assert not re.search("hf_secret|\x1b", message)


def test_the_cache_serves_a_gated_model_if_it_is_whole_and_sound(hub, tiny, tmp_path):
    hub.gated, hub.token = True, "hf_accepted"
    first = train(tiny.file, tmp_path / "first", *FROM_HUB, env={**hub.env, "HF_TOKEN": hub.token})
    assert train(tiny.file, tmp_path / "second", *FROM_HUB, env=hub.env).result == first.result
    hub.gated = False
    assert "if it is private set HF_TOKEN" in failure(tiny, tmp_path, hub.env)
    hub.gated = True
    flip_byte(hub.cached)
    assert "doesn't match its checksum" in failure(tiny, tmp_path, hub.env)
    hub.cached.unlink()
    assert f"{NAME} is gated" in failure(tiny, tmp_path, hub.env)


def test_a_mirrors_redirect_is_followed_without_the_token(hub, tiny, tmp_path):
    env = {**hub.env, "HF_ENDPOINT": hub.mirror(), "HF_TOKEN": "hf_secret"}
    hub.token = "hf_secret"
    assert f"set HF_ENDPOINT={hub.endpoint}" in failure(tiny, tmp_path, env)
    hub.token = None
    train(tiny.file, tmp_path / "out", *FROM_HUB, env=env)
    assert hub.cached.read_bytes() == hub.files[WEIGHTS]
    assert {headers["Authorization"] for _, headers in hub.requests} == {None}


def test_a_circle_of_redirects_ends(hub, tiny, tmp_path):
    hub.errors = [(307, {"Location": "again"})] * 20
    assert "in a circle; check HF_ENDPOINT" in failure(tiny, tmp_path, hub.env)


def test_a_file_over_50_gb_is_refused_with_a_command_that_fetches_it(hub, tiny, tmp_path):
    hub.oversized = {WEIGHTS: 51_700_000_000}
    with Cluster(tmp_path / "cluster", hub.env) as cluster:
        cluster.add_workers("a")
        job = cluster.submit(tiny.file, *FROM_HUB)
        reason = cluster.await_state(job, "FAILED")["reason"]
        assert "doesn't serve files over 50 GB" in reason
        download, resume = re.findall("`(.*?)`", reason)
        assert resume == f"jobctl resume {job}"

        hub.oversized = {}
        endpoint, program, *arguments = shlex.split(download)
        assert endpoint == f"HF_ENDPOINT={hub.endpoint}"
        # The command would otherwise ask PyPI whether it is up to date.
        env = {**hub.env, "HF_HUB_DISABLE_UPDATE_CHECK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        run(Path(sys.executable).with_name(program), *arguments, env=env)
        hub.downloads.clear()
        cluster.jobctl("resume", job)
        cluster.finish(job)
    assert hub.downloads == []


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


def test_a_failed_jobs_token_is_erased_and_resume_sends_the_current_one(hub, tiny, tmp_path):
    hub.token, expired = "hf_current0123456789", "hf_expired0123456789"
    with Cluster(tmp_path / "cluster", hub.env) as cluster:
        submit = ["submit", tiny.file, *set_flags(FROM_HUB), "--wait"]
        assert cluster.jobctl(*submit, env={"HF_TOKEN": expired}, check=False).returncode == 100
        cluster.stop("coordinator")
        files = [path for path in cluster.folder.rglob("*") if path.is_file()]
        assert [path for path in files if expired.encode() in path.read_bytes()] == []
        cluster.start_coordinator()
        cluster.add_workers("a")
        cluster.jobctl("resume", 1, env={"HF_TOKEN": hub.token})
        assert cluster.finish(1)["inputs"]["model_commit"] == COMMIT


def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_fetched(hub, tiny, tmp_path):
    config = {**json.loads(hub.files["config.json"]), "d_model": 131072, "d_ff": 1048576}
    hub.files["config.json"] = json.dumps(config).encode()
    with Cluster(tmp_path / "cluster", hub.env) as cluster:
        cluster.add_workers("a")
        job = cluster.submit(tiny.file, *FROM_HUB)
        assert "this job can't fit" in cluster.await_state(job, "FAILED")["reason"]
    assert hub.downloads == []
