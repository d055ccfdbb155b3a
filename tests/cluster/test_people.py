"""Several people on one cluster, through jobctl. The simulator has the rules of the queue."""

import contextlib
import http.server
import json
import threading

import pytest

from support.commands import command_job
from support.programs import run, wait_until


def refusal(result):
    assert result.returncode == 1, result.stderr
    return result.stderr


def test_a_user_steers_only_their_own_jobs_and_the_record_says_who_did_what(cluster, tmp_path):
    ann = cluster.grant("ann")
    bob = cluster.grant("bob", "--priority", 0, "--slots", 1, "--storage", "1GB")
    cluster.add_workers("a")
    file = command_job(tmp_path / "job", "sleep 600")
    assert ann("submit", file, "--submission-id", "x").stdout == "1\n"
    assert bob("submit", file, "--submission-id", "x").stdout == "2\n"
    for words in (["cancel"], ["pause"], ["resume"], ["delete"]):
        assert "belongs to ann" in refusal(bob(*words, 1, check=False))
    for words in (["drain", "a"], ["forget", "a"], ["credentials"], ["limit", "bob", "--slots=9"]):
        assert "ask an operator" in refusal(bob(*words, check=False))
    assert "limit of bob is 0" in refusal(bob("priority", 2, 100, check=False))
    assert "limit of bob is 1" in refusal(
        bob("submit", file, "--set=resources.ranks=2", check=False)
    )

    assert "belongs to ann" in refusal(bob("cancel", 1, 2, check=False))
    assert cluster.status(2)["state"] == "CANCELLED"
    ann("priority", 1, "-3")
    cluster.jobctl("cancel", 1)
    asked = [(each["kind"], each["by"]) for each in cluster.json("events", 1) if each["by"]]
    assert asked == [("submitted", "ann"), ("revised", "ann"), ("cancelled", "client")]
    assert cluster.status(1)["reason"].endswith("by client")
    bob("delete", 2)
    assert 'job 2 ("job") of bob was deleted (by bob)' in ann("events").stdout

    cluster.jobctl("limit", "bob", "--slots", "none", "--priority", "-1")
    cluster.kill("coordinator")
    cluster.start_coordinator()
    [listed] = (each for each in cluster.json("credentials") if each["name"] == "bob")
    assert (listed["role"], listed["granted_by"]) == ("user", "client")
    assert listed["limits"] == {"slots": None, "priority": -1, "stored_bytes": 10**9}
    assert cluster.status(1)["owner"] == "ann"


def test_credentials_from_before_there_were_owners_still_work(cluster, tmp_path):
    old = cluster.grant("old", role="operator")
    cluster.stop("coordinator")
    file = cluster.config.with_name("identity.json")
    identity = json.loads(file.read_text())
    identity["grants"] = [
        {key: each[key] for key in ("name", "role", "token_hash")} for each in identity["grants"]
    ]
    file.write_text(json.dumps(identity))
    cluster.start_coordinator()
    job = cluster.submit(command_job(tmp_path / "job", "true"))
    old("cancel", job)
    assert [each["granted_by"] for each in cluster.json("credentials")] == [None] * 3


def test_a_sweep_is_listed_and_steered_as_one(cluster, tmp_path):
    def listed(*flags):
        return [job["id"] for job in cluster.json("list", *flags)]

    ann = cluster.grant("ann")
    file = command_job(tmp_path / "job", "echo $RATE", name="Sweep")
    ann("submit", file, "--sweep", "env.RATE=0.10,1e-4,a b")
    cluster.submit(file, "name=other")
    ann("pause", "--sweep", 2)
    ann("cancel", 3)
    assert listed("--state", "paused,CANCELLED") == listed("--owner", "ann") == [1, 2, 3]
    assert listed("--name", "sweep") == listed("--sweep", 1) == [1, 2, 3]
    assert listed("--name", "*1e-4", "--state", "paused") == [2]
    assert cluster.jobctl("list", "--state", "asleep", check=False).returncode == 2
    assert "of no sweep" in cluster.jobctl("cancel", "--sweep", 4, check=False).stderr
    cluster.add_workers("a")
    ann("resume", "--sweep", 1, "--wait")
    assert [cluster.json("logs", job)[0]["text"] for job in (1, 2, 3)] == ["0.10", "1e-4", "a b"]
    ann("delete", "--sweep", 3)
    assert listed() == [4]


def test_usage_counts_what_prune_then_frees(cluster, tiny):
    ann, bob = cluster.grant("ann"), cluster.grant("bob")
    cluster.add_workers("a")
    settings = [
        "--set=checkpoint.every=5 steps",
        "--set=checkpoint.keep=3",
        "--set=validation.examples=0",
    ]
    ann("submit", tiny.file, *settings, "--wait")
    limited = ann(
        "submit",
        tiny.file,
        *settings,
        "--set=train.steps=1000000",
        "--set=resources.time_limit=3s",
        "--wait",
        check=False,
    )
    assert (limited.returncode, "time_limit of 3s" in limited.stderr) == (101, True)
    before = cluster.json("usage")
    [owner] = before["owners"]
    assert owner["slot_hours"] == pytest.approx(sum(job["slot_hours"] for job in before["jobs"]))
    assert before["jobs"][1]["slot_hours"] >= 3 / 3600

    assert "nothing to prune" in bob("prune", "--yes").stderr
    assert "nothing to prune" in ann("prune", "--older-than", "1h").stderr
    assert "belongs to ann" in refusal(bob("prune", 1, "--yes", check=False))
    plan = json.loads(ann("prune", "-o", "json", input="").stdout)
    assert cluster.json("usage")["owners"][0]["stored_bytes"] == owner["stored_bytes"]
    ann("prune", "--yes")
    assert [len(cluster.json("checkpoints", job)) for job in (1, 2)] == [0, 1]
    left = cluster.json("usage")["owners"][0]["stored_bytes"]
    assert owner["stored_bytes"] - left == pytest.approx(
        sum(job["bytes"] for job in plan), rel=0.02
    )

    def on_disk():
        with contextlib.suppress(FileNotFoundError):
            return sum(path.stat().st_size for path in cluster.blobs("coordinator").iterdir())

    wait_until(lambda: on_disk() == left, "the disk has what usage says")
    ann("delete", 1)
    assert cluster.json("usage")["owners"][0]["slot_hours"] == pytest.approx(owner["slot_hours"])


def test_a_node_that_is_gone_is_forgotten_with_its_copies(cluster, tiny):
    cluster.add_workers("a", "b")
    cluster.finish(cluster.submit(tiny.file, "resources.ranks=2", "checkpoint.replicas=3"))
    assert "only a lost node" in refusal(cluster.jobctl("forget", "b", check=False))
    cluster.kill("b")
    cluster.await_node("b", "LOST")
    cluster.jobctl("forget", "b")
    cluster.kill("coordinator")
    cluster.start_coordinator()
    assert [node["name"] for node in cluster.json("nodes")] == ["a"]
    assert "can never fit" in cluster.jobctl("submit", tiny.file, "--set=resources.ranks=2").stderr
    cluster.add_workers("b")
    cluster.finish(2)


class Receiver(http.server.ThreadingHTTPServer):
    def __init__(self):
        self.status, self.tries, self.bodies = 200, 0, []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(handler):
                body = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))
                status = self.status
                self.bodies += [body] * (status == 200)
                self.tries += 1
                handler.send_response(status)
                handler.end_headers()

        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


def test_the_webhook_hears_of_ends_and_losses_through_outages_on_both_sides(cluster, tmp_path):
    with Receiver() as receiver:
        flags = ("--webhook", f"http://127.0.0.1:{receiver.server_port}/private-path")
        cluster.stop("coordinator")
        cluster.start_coordinator(*flags)
        cluster.add_workers("a")
        receiver.status = 503
        cluster.jobctl("submit", command_job(tmp_path / "job", "true", name="<!channel>"), "--wait")
        wait_until(
            lambda: "HTTP 503" in cluster.jobctl("doctor", check=False).stdout, "doctor says so"
        )
        cluster.kill("coordinator")
        receiver.status = 200
        cluster.start_coordinator(*flags)
        failing = command_job(tmp_path / "job", "false", recovery={"max_restarts": 0})
        cluster.await_state(cluster.submit(failing), "FAILED")
        cluster.kill("a")
        wait_until(lambda: len(receiver.bodies) == 3, "all three have arrived")
        receiver.shutdown()
    succeeded, failed, lost = receiver.bodies
    assert (succeeded["event"], succeeded["job"]["owner"]) == ("succeeded", "client")
    assert (succeeded["job"]["name"], "<" in succeeded["text"]) == ("<!channel>", False)
    assert (failed["job"]["state"], lost["event"], lost["node"]) == ("FAILED", "lost", "a")
    assert "private-path" not in (cluster.folder / "coordinator.log").read_text()


def test_the_logs_of_a_local_cluster_are_bounded(tmp_path):
    flags = ("--state-dir", tmp_path)
    for name in ("coordinator", "worker-1"):
        (tmp_path / f"{name}.log").write_text("old\n" * 1_250_000)
        (tmp_path / f"{name}.1.log").write_text("older\n")
    try:
        run("jobctl", "--config", tmp_path / "client.yaml", "up", *flags)
    finally:
        run("jobctl", "down", *flags)
    for name in ("coordinator", "worker-1"):
        assert 0 < (tmp_path / f"{name}.log").stat().st_size < 10_000
        assert [path.read_text()[:4] for path in tmp_path.glob(f"{name}.?.log")] == ["old\n"]
