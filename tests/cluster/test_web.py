"""The web page, in headless Chromium, and /metrics, under promtool."""

import io
import json
import re
import shutil
import socket
from urllib.error import HTTPError

import pytest
import sacrebleu
import yaml
from PIL import Image

from support.browser import Browser
from support.cluster import Cluster
from support.commands import command_job
from support.gpus import with_stand_in_gpus
from support.needs import tool
from support.network import Network
from support.programs import BIN, read_lines, run, write_lines
from support.tiny import rows
from support.web import fetch

MARKUP = '<img src=x onerror="alert(1)">\\'
BLUE, ORANGE = (0, 114, 178), (230, 159, 0)


@pytest.fixture
def browser():
    with Browser() as running:
        yield running
        loopback = ("http://127.0.0.1:", "data:")
        assert [url for url in running.requests if not url.startswith(loopback)] == []


def chart(title):
    return f"document.querySelector('[data-title={json.dumps(title, ensure_ascii=False)}] .plot')"


def colours_on_screen(browser):
    picture = Image.open(io.BytesIO(browser.screenshot())).convert("RGB")
    return {colour: count for count, colour in picture.getcolors(1 << 24)}


def test_the_page_shows_a_job_through_a_failure_and_keeps_text_as_text(
    cluster, tiny, browser, tmp_path
):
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

    browser.open(link, cluster.status(waiting)["reason"])
    assert browser.each("#ended a") == [MARKUP]
    assert "parallel: {pipeline: 3}" in fetch(link, f"view/{waiting}")
    browser.click("#ended a")
    lines = {each["mode"]: each for each in browser.until(f"{chart('loss')}.data")}
    assert lines["lines"]["y"] == cluster.losses(job)
    assert ["lost rank" in note for note in lines["markers"]["text"]] == [True]
    assert browser.each("h2") == [
        "Training",
        "Ranks",
        "Scores by language",
        "Predictions",
        "Events",
        "Logs",
        "Settings",
    ]
    assert browser.each(".working", "e.title") == ["a", "a", "b", "c"]
    assert browser.each(".bars bdi").count(MARKUP) == 3
    assert "train.steps400" in browser.each(".settings div")

    cluster.jobctl("export", job, tmp_path / "out")
    scores = {
        (row["source"], row["prediction"], row["reference"]): sacrebleu.sentence_chrf(
            row["prediction"], [row["reference"]]
        ).score
        for row in read_lines(tmp_path / "out/predictions.jsonl")
    }
    rows_shown = "tr:has(.prose)", "[...e.cells].slice(1).map(cell => cell.textContent)"
    shown = browser.each(*rows_shown)
    browser.click("[data-name=skip]:enabled")
    browser.until("document.body.innerText.includes('11 to 20 of 20')")
    assert [scores[tuple(row)] for row in shown + browser.each(*rows_shown)] == pytest.approx(
        sorted(scores.values())
    )

    line = """echo "$0"; echo '{"step": 1, "<img>": -2}' >>$MUSTER_METRICS"""
    file = command_job(tmp_path / "command", ["sh", "-c", line, MARKUP], name='<a href="/x">x</a>')
    command = int(cluster.jobctl("submit", file, "--wait").stdout)
    browser.open(f"{link}&job={command}", MARKUP)
    assert browser.until(f"{chart('<img>')}.data[0].y") == [-2]
    browser.open(f"{link}&compare={job},{command}&chart=ranks", "Comparing")
    browser.until("document.querySelectorAll('.legendtext').length == 2")
    assert browser.each(".legendtext") == [f"1 · {MARKUP}", '3 · <a href="/x">x</a>']
    assert (browser.each("img, svg a"), browser.errors) == ([], [])


def test_jobs_are_found_picked_and_compared(cluster, tiny, browser):
    def await_ended(*ids):
        browser.until(
            "[...document.querySelectorAll('#ended .pick')].map(e => e.value).join()"
            f" == '{','.join(map(str, ids))}'"
        )

    ann = cluster.grant("ann")
    cluster.add_workers("a", slots=2)
    settings = ["--set=train.steps=700", "--set=data.test=0.1", "--set=generation.max_tokens=4"]
    ann("submit", tiny.file, *settings, "--sweep=train.learning_rate=0.003,0.0001", "--wait")
    cluster.jobctl("submit", tiny.file, "--set=name=short", "--wait")
    browser.open(cluster.jobctl("web").stdout, "Ended")
    browser.click("#ended [value=loss]")
    await_ended(*sorted((1, 2, 3), key=lambda job: cluster.status(job)["loss"]))
    browser.type("[name=search]", "SHORT")
    await_ended(3)
    assert browser.value("document.activeElement.name") == "search"
    browser.open(cluster.jobctl("web").stdout, "Ended")
    browser.select("[name=owner]", "ann")
    await_ended(2, 1)
    for job in (1, 2):
        browser.click(f".pick[value='{job}']")
        browser.until(f"location.hash.endsWith('{job}')")
    browser.click("#compare[href]")
    loss = chart("loss")
    browser.until(f"{loss}.data.length == 4")
    assert browser.each(".beside:has(bdi) td")[:3] == ["train.learning_rate", "0.003", "0.0001"]
    chrf = cluster.status(2)["result"]["test"]["scores"]["chrf"]
    assert any(row.startswith("test chrf") and f"{chrf:.1f}" in row for row in browser.each("tr"))
    colours = colours_on_screen(browser)
    assert min(colours[BLUE], colours[ORANGE]) > 300

    # Of 700 steps, pairs are shown, until a zoom makes room for each.
    losses = cluster.losses(1)
    first = f"{loss}.data.find(line => line.showlegend)"
    assert browser.value(f"{first}.y[0]") == pytest.approx(sum(losses[:2]) / 2)
    browser.drag("[data-title=loss] .nsewdrag", 0.4, 0.6)
    steps = browser.until(f"{first}.x.length < 200 && {first}.x")
    assert browser.value(f"{first}.y") == losses[steps[0] - 1 : steps[-1]]
    browser.click("[name=smooth]")
    browser.until(f"{loss}.data.some(line => line.opacity)")
    weight = float(browser.value("document.querySelector('[name=smooth]').value"))
    shares = [weight**age for age in reversed(range(steps[-1]))]
    smoothed = sum(share * value for share, value in zip(shares, losses, strict=False)) / sum(
        shares
    )
    assert browser.value(f"{first}.y.at(-1)") == pytest.approx(smoothed)
    browser.click("[name=log]")
    browser.select("[name=x]", "time")
    browser.select("#add-chart", "grad_norm")
    browser.until(f"{chart('grad_norm')}.data.length")
    browser.call("Page.reload")
    layout = browser.until(f"{chart('grad_norm')}.layout")
    assert (layout["yaxis"]["type"], layout["xaxis"]["title"]["text"]) == (
        "log",
        "minutes of training",
    )
    browser.resize(390, 800)
    browser.until("document.documentElement.scrollWidth <= 390")
    assert browser.errors == []


def test_a_nodes_readings_over_time_and_who_holds_its_slots(browser, tmp_path):
    def set_heat(celsius):
        (tmp_path / "next").write_text(f"12 {celsius} 0 0")
        (tmp_path / "next").rename(tmp_path / "gpus")
        browser.until(f"{chart('GPU temperature (°C)')}.data[0].y.at(-1) == {celsius}")

    worker = shutil.copy(BIN / "muster-worker", tmp_path)
    with_stand_in_gpus(tmp_path / "muster-trainer")
    (tmp_path / "gpus").write_text("12 40 0 0")
    env = {
        "LD_LIBRARY_PATH": str(BIN.parent / "tests"),
        "FAKE_GPUS": str(tmp_path / "gpus"),
        "CUDA_VISIBLE_DEVICES": "0",
    }
    with Cluster(tmp_path / "cluster", env=env) as cluster:
        cluster.start(
            "a b", worker, "--join", cluster.config.with_name("join.yaml"), "--name", "a b"
        )
        cluster.grant("ann")("submit", command_job(tmp_path / "job", "sleep 600"))
        browser.open(cluster.jobctl("web").stdout, "slot 0: 1 · job (ann)")
        browser.click("a[href='#node=a%20b']")
        set_heat(40)
        set_heat(71)
        assert browser.value(f"{chart('Slots in use')}.data[0].y.at(-1)") == 1


def test_nothing_is_shown_without_a_credential_that_may_look(cluster, browser, tmp_path):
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
        status(path, token)
        for path in (
            "view",
            "view/1",
            "view/compare",
            "view/nodes",
            "series/jobs",
            "series/nodes",
            "metrics",
        )
        for token in ("", worker)
    } == {401}
    assert (status("view/7", viewing), status("../muster.db", viewing)) == (404, 404)
    cluster.submit(command_job(tmp_path / "job", "true"))
    shared = cluster.jobctl("web", 1).stdout
    assert shared == f"{base}#job=1\n"
    browser.open(shared, "jobctl web")
    browser.open(cluster.grant("ann")("web").stdout, "Cluster")
    browser.open(shared, "Job 1")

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
