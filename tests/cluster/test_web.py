"""The web page, in headless Chromium, and /metrics, under promtool."""

import re
import socket
from urllib.error import HTTPError

import pytest
import yaml

from support.cluster import Cluster
from support.commands import command_job
from support.needs import tool
from support.network import Network
from support.programs import run, write_lines
from support.tiny import rows
from support.web import browse, fetch

MARKUP = '<img src=x onerror="alert(1)">\\'
ESCAPED = '&lt;img src=x onerror="alert(1)"&gt;\\'


def test_the_page_shows_a_job_through_a_failure_and_keeps_text_as_text(cluster, tiny, tmp_path):
    write_lines(
        tiny.data,
        [row | {"language": MARKUP if i % 2 else "swa"} for i, row in enumerate(rows(100))],
    )
    cluster.start_worker("a", flags=["--label", MARKUP])
    cluster.await_node("a", "READY")
    cluster.add_workers("b", "c")
    job = cluster.submit(
        tiny.file,
        f"name={MARKUP}",
        "resources.ranks=2",
        "train.steps=400",
        "data.test=0.2",
        "generation.max_tokens=4",
    )
    cluster.await_step(job, 20)
    cluster.kill("b")
    cluster.await_step(job, cluster.status(job)["step"] + 5)
    link = cluster.jobctl("web").stdout.strip()
    metrics = fetch(link, "metrics")
    run(tool("promtool"), "check", "metrics", input=metrics)
    assert 'muster_nodes{state="READY"} 2' in metrics
    assert re.search(r'muster_job_restarts_total{id="1",name="<img.*\\\\"} 1\n', metrics)
    cluster.finish(job)
    waiting = cluster.submit(tiny.file, "resources.ranks=9", "parallel.pipeline=3")

    overview = browse(link)
    assert overview.count(ESCAPED) == 2
    assert cluster.status(waiting)["reason"] in overview
    assert "parallel: {pipeline: 3}" in fetch(link, f"view/{waiting}")
    page = browse(f"{link}&job={job}")
    assert re.findall("<h2>(.*?)</h2>", page) == [
        "Training",
        "Ranks",
        "Scores by language",
        "Events",
        "Logs",
    ]
    assert re.findall(r'class="working"[^>]*title="(\w)"', page) == ["a", "a", "b", "c"]
    assert page.count("<polyline") == page.count('<path class="failure"') == 2
    assert page.count(f"<bdi>{ESCAPED}</bdi>") == 4
    assert "BLEU over ICU" in page

    line = """echo "$0"; echo '{"step": 1, "<img>": -2}' >>$MUSTER_METRICS"""
    command = int(
        cluster.jobctl(
            "submit", command_job(tmp_path / "command", ["sh", "-c", line, MARKUP]), "--wait"
        ).stdout
    )
    reported = fetch(link, f"view/{command}")
    assert "&#60;img&#62; by step" in reported
    for html in (overview, page, reported):
        assert "<img" not in re.sub('(title|aria-label)="[^"]*"', "", html)
        assert not re.search("https?:", html)


def test_nothing_is_shown_without_a_credential_that_may_look(cluster, tmp_path):
    def status(path, token):
        with pytest.raises(HTTPError) as refusal:
            fetch(link, path, token)
        refusal.value.close()
        return refusal.value.code

    cluster.jobctl("grant", "guest", tmp_path / "guest", "--role", "operator")
    link = run("jobctl", "--config", tmp_path / "guest", "web").stdout.strip()
    base, viewing = link.split("#token=")
    worker = yaml.safe_load(cluster.config.with_name("join.yaml").read_text())["token"]
    assert {
        status(path, token) for path in ("view", "view/1", "metrics") for token in ("", worker)
    } == {401}
    assert (status("view/7", viewing), status("../muster.db", viewing)) == (404, 404)
    assert "jobctl web" in browse(base)

    (tmp_path / "taken").write_text(
        yaml.safe_dump(yaml.safe_load(cluster.config.read_text()) | {"token": viewing})
    )
    assert (
        "viewer's" in run("jobctl", "--config", tmp_path / "taken", "cancel", 1, check=False).stderr
    )
    cluster.jobctl("revoke", "guest")
    assert status("view", viewing) == 401


def test_the_page_keeps_its_port_unless_another_program_has_taken_it(cluster):
    link = cluster.jobctl("web").stdout
    cluster.stop("coordinator")
    cluster.start_coordinator()
    assert cluster.jobctl("web").stdout == link
    cluster.stop("coordinator")
    with socket.create_server(("127.0.0.1", int(re.search(r":(\d+)/", link)[1]))):
        cluster.start_coordinator()
        assert "Cluster" in fetch(cluster.jobctl("web").stdout, "view")


def test_beyond_loopback_it_is_under_tls(tmp_path):
    with (
        Network({"coordinator": "10.77.0.1"}) as network,
        Cluster(tmp_path / "cluster", host="10.77.0.1", launcher=network.launcher) as cluster,
    ):
        cluster.stop("coordinator")
        cluster.start_coordinator("--web", "10.77.0.1:7443")
        base, token = cluster.jobctl("web").stdout.strip().split("#token=")
        assert base == "https://10.77.0.1:7443/"
        (tmp_path / "ca").write_text(yaml.safe_load(cluster.config.read_text())["authority"])
        curl = f"--noproxy * --cacert {tmp_path}/ca --oauth2-bearer {token}"
        curl += " --resolve coordinator.muster:7443:10.77.0.1"
        assert (
            "muster_jobs"
            in run(
                *network.launcher("coordinator"),
                tool("curl"),
                *curl.split(),
                "https://coordinator.muster:7443/metrics",
            ).stdout
        )
