"""Sweeps, and comparing their jobs."""

import re
from html.parser import HTMLParser

import pytest

from support.programs import set_flags, write_lines
from support.tiny import rows

TESTED = ("data.test=0.1", "generation.max_tokens=8")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def sweep(cluster, job, *flags):
    return [
        int(line)
        for line in cluster.jobctl("submit", job, *set_flags(TESTED), *flags).stdout.split()
    ]


def test_a_sweep_is_named_by_its_values_and_shares_one_split(cluster, tiny):
    cluster.add_workers("a")
    flags = [
        "--sweep",
        "train.seed=1,2",
        "--sweep",
        "train.learning_rate=0,3e-3",
        "--submission-id=s",
    ]
    jobs = sweep(cluster, tiny.file, *flags, "--wait")
    assert sweep(cluster, tiny.file, *flags) == jobs
    statuses = [cluster.status(job) for job in jobs]
    assert [status["name"] for status in statuses] == [
        f"tiny-seed={seed}-learning_rate={rate}" for seed in (1, 2) for rate in ("0", "3e-3")
    ]
    assert len({status["result"]["test"]["sha256"] for status in statuses}) == 1
    assert len({status["result"]["weights_sha256"] for status in statuses}) == 4

    by_loss = cluster.json("report", *jobs, "--by", "validation_loss")
    assert [row["score"] for row in by_loss] == sorted(
        status["result"]["validation_loss"] for status in statuses
    )
    assert [row["id"] for row in cluster.json("report", *jobs)] == [row["id"] for row in by_loss]
    assert re.search(
        "validation loss +test chrf .* test loss", cluster.jobctl("report", *jobs).stdout
    )
    by_score = [row["score"] for row in cluster.json("report", *jobs, "--by", "chrf")]
    assert by_score == sorted(
        (status["result"]["test"]["scores"]["chrf"] for status in statuses), reverse=True
    )
    [other] = sweep(cluster, tiny.file, "--wait")
    assert "different examples" in cluster.jobctl("report", jobs[0], other).stderr
    assert "different examples" not in cluster.jobctl("report", *jobs).stderr


def test_a_sweep_with_one_bad_value_queues_nothing(cluster, tiny):
    result = cluster.jobctl("submit", tiny.file, "--sweep", "train.batch_size=4,many", check=False)
    assert (result.returncode, cluster.json("list")) == (2, [])


def test_the_page_has_every_chart_and_no_markup_from_users(cluster, tiny, tmp_path):
    hostile = '"><script>alert(1)</script>'
    write_lines(
        tiny.data,
        [{**row, "language": [hostile, "عربي"][i % 2]} for i, row in enumerate(rows(100))],
    )
    cluster.start_worker("a", slots=2, price=3)
    cluster.start_worker("b", price=1.5)
    cluster.await_node("b", "READY")
    cluster.await_node("a", "READY")
    one, three = sweep(
        cluster,
        tiny.file,
        "--set",
        f"name={hostile}",
        "--set=train.steps=200",
        "--sweep=resources.ranks=1,3",
    )
    cluster.await_step(three, 5)
    cluster.kill("b")
    cluster.start_worker("c", price=1.5)
    cluster.finish(three)

    report = {
        row["id"]: row
        for row in cluster.json("report", one, three, "--html", tmp_path / "report.html")
    }
    metrics = cluster.json("metrics", three)
    row = report[three]
    assert row["train_seconds"] == pytest.approx(
        sum(step["step_seconds"] for step in metrics), rel=0.2
    )
    assert row["speedup"] == pytest.approx(report[one]["train_seconds"] / row["train_seconds"])
    assert row["efficiency"] == pytest.approx(row["speedup"] / 3)
    steps_cost = 3 * 1.5 * row["train_seconds"] / 3600
    assert row["cost"] > steps_cost
    assert row["cost_per_million_tokens"] == pytest.approx(
        steps_cost / sum(step["tokens"] for step in metrics) * 1e6
    )
    assert row["score_per_dollar"] == pytest.approx(row["score"] / row["cost"])
    assert cluster.json("report", three, "--price", 15)[0]["cost"] == pytest.approx(
        10 * row["cost"]
    )

    page = Page(tmp_path / "report.html")
    assert not [tag for tag, attrs in page.tags if tag == "script" or {"src", "href"} & set(attrs)]
    assert sum(attrs.get("class") == "failure" for _, attrs in page.tags) == 1
    for title in (
        "Loss",
        "Speed-up",
        "Efficiency",
        "Generation latency",
        "A million training tokens",
        "chrf for a dollar",
        "A thousand predictions",
        "chrf by language",
        hostile,
        "عربي",
    ):
        assert title in page.text
    assert not re.search(r"\b(nan|inf)\b", (tmp_path / "report.html").read_text())
