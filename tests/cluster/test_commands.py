"""`kind: command`: any program, under the same scheduling and restarts."""

import contextlib
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import psutil
import pytest

from support.cluster import Cluster, is_gone
from support.commands import command_job, log_of
from support.programs import run, torchrun, wait_until


def descendants(cluster, name):
    return psutil.Process(cluster.processes[name].pid).children(recursive=True)


@pytest.mark.slow
def test_a_ddp_script_ends_as_under_torchrun_through_a_workers_death(cluster, tmp_path):
    file = command_job(tmp_path / "job", [sys.executable, "train.py"], resources={"ranks": 2})
    script = shutil.copy(Path(__file__).with_name("ddp_script.py"), file.parent / "train.py")
    cluster.add_workers("a", "b", "c")
    job = cluster.submit(file)
    wait_until(lambda: cluster.json("checkpoints", job), "a checkpoint")
    everyone = descendants(cluster, "a") + descendants(cluster, "b")
    sockets = [each for process in everyone for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    cluster.kill(cluster.status(job)["ranks"][0]["node"])
    cluster.jobctl("wait", job, "--timeout", "2m")

    log = "\n".join(log_of(cluster, job))
    assert cluster.status(job)["restarts"] == 1
    assert len(re.findall(r"starting after step [1-6]0", log)) == 2
    peer = torchrun(2, script, cwd=tmp_path).stdout
    assert re.findall("[0-9a-f]{64}", log) == re.findall("[0-9a-f]{64}", peer) != []
    cluster.jobctl("export", job, tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["snapshot.pt"]
    assert "--force" in cluster.jobctl("export", job, tmp_path / "out", check=False).stderr


def test_the_folder_goes_along_but_for_secrets_and_what_is_ignored(cluster, tmp_path):
    words = ["", " two words ", "$HOME; `id`", "1.10", "ж\n字"]
    file = command_job(tmp_path / "job", ["./bin/run", *words])
    for name in ("bin/run", "данные/a b.txt", ".env", "big/x", "a.log", "env/pyvenv.cfg"):
        (file.parent / name).parent.mkdir(exist_ok=True)
        (file.parent / name).write_text(
            '#!/bin/sh\nfind . -type f; printf "<%s>" "$@" >checkpoints/words'
        )
    (file.parent / "bin/run").chmod(0o755)
    (file.parent / ".musterignore").write_bytes(b"\xef\xbb\xbf/big/\r\n# logs\r\n*.log\r\n")
    shutil.copy(cluster.config, file.parent)
    cluster.add_workers("a")
    for time in (10**9, 2 * 10**9):
        os.utime(file, (time, time))
        assert cluster.jobctl("submit", file, "--wait", "--submission-id", "x").stdout == "1\n"
    assert sorted(log_of(cluster, 1)) == ["./bin/run", "./job.yaml", "./данные/a b.txt"]
    cluster.jobctl("export", 1, tmp_path / "out")
    assert (tmp_path / "out/words").read_text() == "".join(f"<{word}>" for word in words)
    [archive] = cluster.status(1)["inputs"]["folder"]
    assert zipfile.ZipFile(cluster.blobs("coordinator") / archive["sha256"]).testzip() is None
    wait_until(lambda: not any((cluster.folder / "a/work").iterdir()), "its folder is removed")


def test_a_failing_command_uses_its_restarts_and_blames_no_node(cluster, tmp_path):
    cluster.add_workers("a", "b")
    file = command_job(
        tmp_path / "job",
        "echo try $TORCHELASTIC_RESTART_COUNT; exit 7",
        recovery={"max_restarts": 2},
    )
    result = cluster.jobctl("submit", file, "--wait", check=False)
    assert (result.returncode, "exited with code 7" in result.stderr) == (100, True)
    assert log_of(cluster, 1) == ["try 0", "try 1", "try 2"]
    assert [node["state"] for node in cluster.json("nodes")] == ["READY"] * 2
    missing = cluster.jobctl("submit", file, "--set", "command=[pyhton]", "--wait", check=False)
    assert 'no program "pyhton"' in missing.stderr
    assert cluster.status(2)["restarts"] == 0


def test_reported_metrics_arrive_and_a_bad_line_is_passed_over(cluster, tmp_path):
    cluster.add_workers("a")
    lines = [
        '{"step": 0}',
        '{"step": 1, "loss": 2.5, "acc": 0.5, "total_steps": 5}',
        '{"step": 2, "loss": NaN}',
        '{"step": 5, "reward": -3}',
    ]
    file = command_job(tmp_path / "job", "cat lines >>$MUSTER_METRICS")
    (file.parent / "lines").write_text("\r\n".join(lines) + "\n")
    cluster.jobctl("submit", file, "--wait")
    first, last = cluster.json("metrics", 1)
    assert (first["loss"], first["acc"], last["step"], last["reward"]) == (2.5, 0.5, 5, -3)
    assert "loss" not in last
    assert "passed over" in cluster.events(1, "warning")[0]


def test_a_preempted_command_saves_on_sigterm_and_goes_on_from_there(cluster, tmp_path):
    cluster.add_workers("a")
    line = """cat checkpoints/last && exit
        trap 'echo saved at the signal >checkpoints/last; exit 0' TERM
        echo ready; sleep 600 & wait"""
    slow = cluster.submit(command_job(tmp_path / "slow", line))
    wait_until(lambda: "ready" in log_of(cluster, slow), "it runs")
    urgent = cluster.submit(command_job(tmp_path / "urgent", ["true"], resources={"priority": 1}))
    cluster.jobctl("wait", slow, "--timeout", "1m")
    assert log_of(cluster, slow)[-1] == "saved at the signal"
    assert (cluster.status(slow)["restarts"], cluster.status(urgent)["state"]) == (0, "SUCCEEDED")


def test_half_a_file_is_never_taken_for_a_checkpoint(cluster, tmp_path):
    cluster.add_workers("a")
    line = """echo one >checkpoints/file; until [ -e "$0" ]; do sleep 0.05; done
        exec 5>checkpoints/file; printf tw >&5; sleep 1; echo open; sleep 600"""
    job = cluster.submit(command_job(tmp_path / "job", ["sh", "-c", line, str(tmp_path / "go")]))
    wait_until(lambda: cluster.json("checkpoints", job), "the first save")
    (tmp_path / "go").touch()
    wait_until(lambda: "open" in log_of(cluster, job), "the second save is under way")
    processes = descendants(cluster, "a")
    cluster.jobctl("pause", job)
    cluster.await_state(job, "PAUSED")
    wait_until(lambda: all(map(is_gone, processes)), "its processes are gone")
    cluster.jobctl("export", job, tmp_path / "out")
    assert (tmp_path / "out/file").read_text() == "one\n"


def test_secrets_reach_no_log_and_children_die_with_their_worker(tmp_path):
    secret, other = "correct-horse-battery", "hf_" + "aB3" * 12
    with Cluster(tmp_path / "cluster", env={"HF_TOKEN": secret}) as cluster:
        cluster.add_workers("a")
        file = command_job(tmp_path / "job", "(sleep 600 &); cat note; echo $HF_TOKEN; sleep 600")
        (file.parent / "note").write_text(f"token={other}.\n")
        job = cluster.submit(file)
        wait_until(lambda: len(log_of(cluster, job)) == 2, "it has printed")
        assert log_of(cluster, job) == ["token=[hidden].", "[hidden]"]
        assert len(descendants(cluster, "a")) >= 3
        cluster.kill("a")
    for path in [*cluster.folder.glob("*.log"), *cluster.config.parent.glob("muster.db*")]:
        assert secret.encode() not in path.read_bytes()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"train": {"steps": 1}}, "means nothing to a command"),
        ({"command": []}, "must name a program"),
        ({"folder": "none"}, "is not a folder"),
        ({"checkpoint": {"folder": "a/../../b"}}, "inside the working folder"),
        ({"recovery": {"mode": "live"}}, "can't be live"),
        ({"kind": "train"}, "add `kind: command`"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(keys, words, tmp_path):
    result = run(
        "jobctl",
        "submit",
        command_job(tmp_path, "true", **keys),
        "--dry-run",
        check=False,
    )
    assert (result.returncode, words in result.stderr) == (2, True), result.stderr


def test_the_end_of_a_flood_of_lines_and_metrics_is_kept(cluster, tmp_path):
    cluster.add_workers("a")
    flood = ["sh", "-c", "seq 1 120000; echo the-error; exit 1"]
    job = cluster.submit(command_job(tmp_path / "lines", flood, recovery={"max_restarts": 0}))
    cluster.await_state(job, "FAILED")
    *lines, last = log_of(cluster, job)
    assert last == "the-error"
    expected = 1
    for line in lines:
        if gap := re.match(r"\[([\d,]+) lines? dropped", line):
            expected += int(gap[1].replace(",", ""))
        else:
            assert int(line) == expected
            expected += 1
    assert expected == 120001 > len(lines)

    # 20 MB arrive in one piece, with no line break after the last row.
    script = """if True:
        import json, os
        rows = (json.dumps({"step": step, "note": "x" * 4000}) for step in range(1, 5001))
        with open(os.environ["MUSTER_METRICS"], "a") as file:
            file.write("\\n".join(rows))
        os._exit(0)"""
    job = cluster.submit(command_job(tmp_path / "metrics", [sys.executable, "-c", script]))
    assert cluster.finish(job)["step"] == 5000


@pytest.mark.parametrize("end", ["pause", "cancel", "trainer", "worker"])
def test_no_child_outlives_its_rank_whatever_session_it_is_in(end, cluster, tmp_path):
    cluster.add_workers("a")
    script = "(setsid sh -c 'trap : TERM; sleep 600; sleep 600' &); timeout 5m sleep 600"
    if end == "pause":  # It would wait 30 s for a process that ignores SIGTERM.
        script = script.replace("trap : TERM; ", "")
    job = cluster.submit(command_job(tmp_path / "job", ["sh", "-c", script]))

    def sleepers():
        with contextlib.suppress(psutil.NoSuchProcess):
            return [each for each in descendants(cluster, "a") if each.name() == "sleep"]
        return []

    wait_until(lambda: len(sleepers()) == 2, "both children run")
    everyone = descendants(cluster, "a")
    if end == "worker":
        cluster.kill("a")
    elif end == "trainer":
        everyone[0].kill()
    else:
        cluster.jobctl(end, job)
    wait_until(lambda: all(map(is_gone, everyone)), "all are gone", timeout=20)
