"""Ranks train together only if they have the same source and the same examples."""

import hashlib
import json

import pytest

from support.programs import ROOT, run, train, train_on_ranks, write_lines
from support.tiny import rows


def test_the_build_is_named_for_all_its_source_and_keys_the_data_cache(tiny, tmp_path):
    patterns = {"worker/trainer": "*.cc *.cu *.h", "proto": "*.proto"}
    patterns |= dict.fromkeys(["worker/launcher", "common"], "*.cc *.h")
    sources = [
        path
        for folder, names in patterns.items()
        for name in names.split()
        for path in (ROOT / folder).rglob(name)
    ]
    hashes = [hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(sources, key=str)]
    build = hashlib.sha256("".join(hashes).encode()).hexdigest()[:12]
    assert build in json.loads(run("muster-trainer", "devices").stdout)["platform"]["build"]
    train(tiny.file, tmp_path / "out", env={"MUSTER_DATA_CACHE": str(tmp_path / "cache")})
    keys = list((tmp_path / "cache/shard-keys").iterdir())
    assert {key.stem.split("-")[-1] for key in keys} == {build}


def spoil_cache(folder, train_with, scratch):
    """Trains twice, and points the key of the job's own data at the other data's tokens."""
    other = write_lines(scratch / "other.jsonl", rows(100, seed=1))

    def newest_key():
        """A file's tokens are stored after its survey."""
        return max(folder.glob("shard-keys/*[0-9a-f]"), key=lambda key: key.stat().st_mtime_ns)

    train_with()
    own = newest_key()
    train_with(f"data.train={other}")
    own.write_text(newest_key().read_text())


def test_a_rank_whose_cache_holds_other_examples_is_left_out(cluster, tiny, tmp_path):
    def train_with(*overrides):
        cluster.finish(cluster.submit(tiny.file, *overrides))

    cluster.add_workers("a")
    spoil_cache(cluster.folder / "a", train_with, tmp_path)
    cluster.add_workers("b", "c")
    job = cluster.submit(tiny.file, "resources.ranks=2")
    status = cluster.finish(job)
    assert "on a: it made other examples" in cluster.events(job, "failure")[-1]
    cluster.jobctl("drain", "a")
    clean = cluster.finish(cluster.submit(tiny.file, "resources.ranks=2"))
    assert (status["result"], status["restarts"]) == (clean["result"], 0)


def test_with_no_cluster_ranks_that_disagree_stop(tiny, tmp_path):
    spoiled = {"MUSTER_DATA_CACHE": str(tmp_path / "cache")}

    def train_with(*overrides):
        train(tiny.file, tmp_path / str(len(overrides)), *overrides, env=spoiled)

    spoil_cache(tmp_path / "cache", train_with, tmp_path)
    with pytest.raises(AssertionError, match="rank 1 has other examples than rank 0"):
        train_on_ranks(tiny.file, tmp_path / "out", ranks=2, env=[{}, spoiled].__getitem__)
