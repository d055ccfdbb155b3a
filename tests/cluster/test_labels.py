"""A name that a user chose can't forge a line of a log or a terminal."""

import json
import re

import yaml

from support.commands import command_job
from support.programs import run

OVERRIDE = "\N{RIGHT-TO-LEFT OVERRIDE}"
SEPARATOR = "\N{LINE SEPARATOR}"
LABEL = f"a\nforged{SEPARATOR}forged{OVERRIDE}b"


def assert_harmless(text):
    assert not re.search(f"[\r\x1b{OVERRIDE}{SEPARATOR}]", text), text
    assert not re.search("^forged", text, re.MULTILINE), text


def test_names_labels_and_output_stay_in_their_lines(cluster, tmp_path):
    worker = ["--join", cluster.folder / "coordinator/join.yaml", "--slots", 1, "--threads", 1]
    cluster.start("worker", "muster-worker", *worker, "--name", LABEL, "--label", LABEL)
    cluster.await_node(LABEL, "READY")
    name = f"job{SEPARATOR}forged{OVERRIDE}"
    script = f"printf 'out\\033[2K{OVERRIDE}put\\n'; exit 1"
    file = command_job(tmp_path / "job", script, name=name, recovery={"max_restarts": 0})

    followed = cluster.jobctl("submit", file, "--follow", check=False)
    assert "a\\nforged" in followed.stderr
    assert_harmless(followed.stderr)
    job = int(followed.stdout)
    for command in [["list"], ["nodes"], ["status", job], ["events", job], ["logs", job]]:
        for form in ["table", "json", "yaml"]:
            assert_harmless(cluster.jobctl(*command, "-o", form).stdout)
    assert_harmless(cluster.jobctl("drain", LABEL).stderr)
    assert "a\\nforged" in (cluster.folder / "coordinator.log").read_text()
    for log in cluster.folder.glob("*.log"):
        assert_harmless(log.read_text())

    # Scripts still get the names as they were given.
    assert cluster.status(job)["name"] == name
    [node] = yaml.safe_load(cluster.jobctl("nodes", "-o", "yaml").stdout)
    assert (node["name"], node["labels"]) == (LABEL, [LABEL])


def test_an_error_that_quotes_a_name_is_one_message(tmp_path):
    for arguments in [["submit", tmp_path / f"{LABEL}\r\x1b[2K"], ["list", f"--{LABEL}\x1b[2K"]]:
        result = run("jobctl", *arguments, check=False)
        assert result.returncode == 2
        assert "forged" in result.stderr
        assert_harmless(result.stderr)


def test_a_language_in_the_data_stays_in_its_line(tmp_path):
    file = tmp_path / "rows.jsonl"
    file.write_text(json.dumps({"source": f"a{OVERRIDE}", "target": "b", "language": LABEL}))
    assert_harmless(run("muster-trainer", "inspect", file).stdout)
