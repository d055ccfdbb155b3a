"""What workers report of their machines, and what `doctor` makes of it. The GPUs are stand-ins."""

import json
import shutil

import pytest

from support.cluster import Cluster
from support.commands import command_job, log_of
from support.gpus import with_stand_in_gpus
from support.needs import root_tool
from support.programs import BIN, run, wait_until


def findings(cluster, *flags):
    result = cluster.jobctl("doctor", *flags, "-o", "json", check=False)
    found = json.loads(result.stdout)
    assert result.returncode == any(each["result"] == "problem" for each in found)
    return {(each["check"], each["result"]): each["message"] for each in found}


def test_gpus_are_offered_by_number_placed_by_memory_and_withdrawn_when_they_fail(tmp_path):
    def set_cards(*lines):
        (tmp_path / "next").write_text("\n".join(lines))
        (tmp_path / "next").rename(tmp_path / "gpus")

    worker = shutil.copy(BIN / "muster-worker", tmp_path)
    with_stand_in_gpus(tmp_path / "muster-trainer")
    set_cards("4 40 0 0", "12 40 1 0", "11 60 0 0")
    env = {"LD_LIBRARY_PATH": str(BIN.parent / "tests"), "FAKE_GPUS": str(tmp_path / "gpus")}
    with Cluster(tmp_path / "cluster", env=env) as cluster:
        join = ["--join", cluster.config.with_name("join.yaml"), "--name", "a"]
        assert (
            "nvidia-smi"
            in run(
                worker,
                *join,
                "--state-dir",
                tmp_path / "w",
                "--gpus",
                "0,9",
                check=False,
                timeout=60,
            ).stderr
        )
        cluster.start("a", worker, *join, "--gpus", "2,0", "--label", "room=1")
        cluster.await_node("a", "READY")
        [node] = cluster.json("nodes")
        assert (node["slots"], node["labels"]) == (2, ["room=1"])
        assert [(gpu["celsius"], gpu["corrected_errors"]) for gpu in node["health"]["gpus"]] == [
            (40, 5),
            (60, 5),
        ]
        assert findings(cluster)["drivers", "ok"] == "NVIDIA 580.95.05"

        file = command_job(tmp_path / "job", "echo $CUDA_VISIBLE_DEVICES $LOCAL_RANK")
        both = cluster.submit(file, "resources.ranks=2", "resources.gpu_memory=10GB")
        assert (
            "1 is free, 1 with too little memory (at most 4 GB)" in cluster.status(both)["reason"]
        )
        cluster.jobctl("submit", file, "--set", "resources.labels=room=1", "--wait")
        assert log_of(cluster, 2) == ["2 0"]

        for last, words in [
            ("11 90 3 0", "GPU 2 has uncorrected ECC"),
            ("11 60 0 15", "fallen off the bus"),
        ]:
            set_cards("12 40 0 0", "12 40 0 0", last)
            wait_until(lambda words=words: words in cluster.json("nodes")[0]["reason"], words)
            assert words in findings(cluster)["nodes", "problem"]
            assert "a is quarantined" in cluster.status(both)["reason"]
        set_cards(*["12 90 0 0"] * 3)
        cluster.jobctl("wait", both, "--timeout", "1m")
        assert sorted(log_of(cluster, both)) == ["0 0", "2 0"]
        assert "cooling" in findings(cluster)["drivers", "warning"]


@pytest.fixture
def small_disk(cluster):
    (folder := cluster.folder / "a").mkdir()
    run(root_tool("mount"), "-t", "tmpfs", "-o", "size=20m", "none", folder)
    yield folder
    run(root_tool("umount"), "--lazy", folder)


def test_a_nearly_full_disk_takes_its_node_out_until_there_is_room(cluster, small_disk):
    assert "no worker" in findings(cluster)["nodes", "problem"]
    cluster.add_workers("a", "b")
    found = findings(cluster)
    assert "Gbit/s" in found.get(("network", "ok"), "") + found.get(("network", "warning"), "")
    assert ("clocks", "ok") in found
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 500_000))
    cluster.await_node("a", "QUARANTINED")
    assert "make room" in findings(cluster, "--no-network")["nodes", "problem"]
    cluster.stop("coordinator")
    cluster.start_coordinator()
    (small_disk / "filler").unlink()
    cluster.await_node("a", "READY")
