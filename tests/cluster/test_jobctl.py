"""The outputs and exit codes that scripts rely on."""

import hashlib
import json
import os
import pty
import re
import signal
import subprocess

import psutil
import pytest
import yaml

from support.programs import BIN, ROOT, run, shipped_with_defaults

FOREVER = "train.steps=1000000"


def test_a_job_from_submit_to_export(cluster, tiny, tmp_path):
    name = '表 "名": \'; DROP TABLE jobs; -- no'
    submitted = cluster.jobctl("submit", tiny.file, "--set", f"name={name}")
    assert (submitted.stdout, submitted.stderr) == ("1\n", "")
    pending = cluster.status(1)
    assert (pending["state"], pending["reason"]) == (
        "PENDING",
        "needs 1 slot; 0 are free, no worker has joined",
    )
    assert cluster.jobctl("export", 1, tmp_path / "early", check=False).returncode == 1

    tiny.folder.rename(tmp_path / "moved")  # The cluster has its own copies.
    cluster.add_workers("a")
    status = cluster.finish(1)
    expected = {
        "id": 1,
        "name": name,
        "state": "SUCCEEDED",
        "step": 20,
        "total_steps": 20,
        "restarts": 0,
    }
    assert (
        status.items()
        >= {**expected, "generation": 1, "ranks": [], "checkpoint": {"step": 0}}.items()
    )
    assert status["spec"]["train"]["clip_norm"] == 1
    data = (tmp_path / "moved/train.jsonl").read_bytes()
    assert status["inputs"]["train"][0]["sha256"] == hashlib.sha256(data).hexdigest()
    assert cluster.json("list") == [status]
    assert name in cluster.jobctl("list").stdout

    [node] = cluster.json("nodes")
    assert node.items() >= {"name": "a", "state": "READY", "slots": 1}.items()
    assert isinstance(node["last_seen_seconds"], float)
    for key in ("loss", "learning_rate", "grad_norm", "tokens", "step_seconds"):
        assert cluster.json("metrics", 1)[5][key] > 0
    assert [event["kind"] for event in cluster.json("events", 1)][:2] == ["submitted", "placed"]
    for command in (
        ["status", 1],
        ["list"],
        ["events", 1],
        ["logs", 1],
        ["metrics", 1],
        ["checkpoints", 1],
    ):
        assert yaml.safe_load(cluster.jobctl(*command, "-o", "yaml").stdout) == cluster.json(
            *command
        )

    weights = tmp_path / "new/folder/model.safetensors"
    cluster.jobctl("export", 1, weights.parent)
    assert hashlib.sha256(weights.read_bytes()).hexdigest() == status["result"]["weights_sha256"]
    cluster.jobctl("export", 1, weights.parent)
    weights.write_text("other work")
    assert "--force" in cluster.jobctl("export", 1, weights.parent, check=False).stderr
    assert weights.read_text() == "other work"
    cluster.jobctl("export", 1, weights.parent, "--force")
    assert hashlib.sha256(weights.read_bytes()).hexdigest() == status["result"]["weights_sha256"]


def test_exit_codes(cluster, tiny, tmp_path):
    def code(*arguments):
        result = cluster.jobctl(*arguments, check=False)
        assert result.returncode == 0 or (result.stderr and not result.stdout)
        return result.returncode

    job = cluster.submit(tiny.file)
    assert [code(), code("frobnicate"), code("status"), code("list", "-o", "xml")] == [2] * 4
    assert [code("submit", tmp_path / "absent.yaml"), code("wait", job, "--timeout", "soon")] == [
        2
    ] * 2
    for command in ("status", "events", "logs", "metrics", "wait", "cancel", "resume", "drain"):
        assert [code(command, 99), code(command, "nonsense")] == [102] * 2
    assert [code("resume", job), code("delete", job)] == [1] * 2
    assert code("wait", job, "--timeout", "200ms") == 101
    assert [code("cancel", job), code("cancel", job), code("wait", job)] == [0, 0, 103]
    cluster.kill("coordinator")
    assert [code("list"), code("wait", job), code("submit", tiny.file)] == [3] * 3


def test_a_mistake_in_the_job_file_stops_everything(cluster, tiny):
    tiny.file.write_text(
        "model: {from: model}\ndata:\n  train: train.jsonl\ntrain:\n  lerning_rate: 1\n"
    )
    result = cluster.jobctl("submit", tiny.file, check=False)
    assert result.returncode == 2
    assert (
        f'{tiny.file}:5: unknown key "lerning_rate"; did you mean "learning_rate"?' in result.stderr
    )
    assert cluster.json("list") == []


def test_a_submission_id_survives_the_coordinator(cluster, tiny):
    first = cluster.jobctl("submit", tiny.file, "--submission-id", "x").stdout
    cluster.kill("coordinator")
    cluster.start_coordinator()
    assert cluster.jobctl("submit", tiny.file, "--submission-id", "x").stdout == first
    other = cluster.jobctl(
        "submit", tiny.file, "--submission-id", "x", "--set", "train.seed=1", check=False
    )
    assert other.returncode == 1
    assert len(cluster.json("list")) == 1


def test_follow_draws_a_bar_and_ctrl_c_leaves_the_job_running(cluster, tiny):
    cluster.add_workers("a")
    ours, theirs = pty.openpty()
    arguments = [
        BIN / "jobctl",
        "--config",
        cluster.config,
        "submit",
        tiny.file,
        "--set",
        FOREVER,
        "--follow",
    ]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=theirs, env={"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        screen = b""
        while not re.search(
            rb"\r\x1b\[K\[[#-]{20}\] \d+/1000000  loss [\d.]+  \d+ tokens/s  \w+ left", screen
        ):
            screen += os.read(ours, 4096)
            assert len(screen) < 20000
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert process.stdout.read() == b"1\n"
    os.close(ours)
    cluster.await_step(1, cluster.status(1)["step"] + 1)


def test_following_logs_and_metrics_to_the_end(cluster, tiny):
    cluster.add_workers("a", "b")
    job = cluster.submit(tiny.file, "resources.ranks=2", "train.steps=100")
    lines = cluster.jobctl("metrics", job, "-f", "-o", "json").stdout.splitlines()
    assert [json.loads(line)["step"] for line in lines] == list(range(1, 101))
    log = cluster.jobctl("logs", job, "-f", "--rank", 1).stdout
    assert "rank 1 of 2" in log
    assert "rank 0 of 2" not in log


def test_jobs_queue_in_order_and_get_all_their_ranks_at_once(cluster, tiny):
    cluster.add_workers("a", "b")
    first = cluster.submit(tiny.file, FOREVER)
    large = cluster.submit(tiny.file, "resources.ranks=2")
    small = cluster.submit(tiny.file)
    cluster.await_state(first, "RUNNING")
    assert cluster.status(large)["ranks"] == []
    assert cluster.status(small)["reason"] == f"queued behind job {large}"
    cluster.jobctl("cancel", first)
    assert cluster.finish(large)["ended"] <= cluster.finish(small)["started"]


def test_up_and_down_with_no_settings_at_all(tiny, tmp_path):
    def jobctl(*arguments):
        home = {
            "HOME": str(tmp_path),
            "XDG_CONFIG_HOME": "",
            "XDG_STATE_HOME": "",
            "JOBCTL_CONFIG": "",
        }
        return run("jobctl", *arguments, env=home, check=False)

    def processes():
        everyone = psutil.process_iter(["cmdline"])
        return [
            each
            for each in everyone
            if str(tmp_path / ".local") in " ".join(each.info["cmdline"] or [])
        ]

    assert "jobctl up" in jobctl("list").stderr
    try:
        assert [jobctl("up", "--workers", 2).returncode, jobctl("up").returncode] == [0, 0]
        assert len(processes()) == 3
        assert (
            jobctl(
                "submit", tiny.file, "--set", "resources.ranks=2", "--set", "train.steps=500"
            ).stdout
            == "1\n"
        )
        while json.loads(jobctl("status", 1, "-o", "json").stdout)["step"] == 0:
            assert jobctl("wait", 1, "--timeout", 0).returncode == 101
        assert jobctl("down").returncode == 0
        assert processes() == []
        assert jobctl("list").returncode == 3
        assert jobctl("up").returncode == 0
        assert jobctl("wait", 1, "--timeout", "2m").returncode == 0
        assert json.loads(jobctl("status", 1, "-o", "json").stdout)["restarts"] == 0
        assert "rollback" not in jobctl("events", 1).stdout
    finally:
        jobctl("down")


@pytest.mark.parametrize(
    "file", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda file: file.name
)
def test_the_shipped_job_files_are_valid(file):
    resolved = yaml.safe_load(shipped_with_defaults(file))
    assert resolved["train"]["epsilon"] == 1e-8


@pytest.mark.parametrize(
    "program", ["jobctl", "muster-coordinator", "muster-worker", "muster-trainer"]
)
def test_no_exit_handler_runs_under_threads_that_are_still_alive(program):
    # OpenSSL's, racing with gRPC's threads, aborts about one run in some thousands.
    loader_log = run(program, "--version", env={"LD_DEBUG": "files"}).stderr
    assert "calling init" in loader_log
    assert "calling fini" not in loader_log
