"""What helps a person who types: completion, and the schema of job files."""

import json
import os

import jsonschema
import pytest
import yaml

from support.programs import BIN, ROOT, run, shipped_with_defaults


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("jobctl su", ["submit"]),
        ("jobctl --config status d", ["down", "delete", "drain", "drill", "doctor", "disconnect"]),
        ("jobctl submit задача.yaml --s", ["--submission-id", "--sweep", "--set"]),
        ("jobctl submit --wait jo", []),
        ("jobctl status 3 -o ", ["table", "json", "yaml"]),
        ("muster-trainer r", ["run"]),
        ("muster-worker --j", ["--join"]),
        ("muster-coordinator --li", ["--listen"]),
    ],
)
def test_bash_is_told_how_a_word_can_end(line, expected):
    script = """
        eval "$("$1" --completion)"
        eval "set -- $(complete -p "$1")"
        while [[ $1 != -C ]]; do shift; done
        $2
    """
    env = {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "COMP_LINE": line + "xyz",
        "COMP_POINT": str(len(line)),
    }
    assert (
        run("/bin/bash", "-c", script, "bash", line.split()[0], env=env).stdout.split() == expected
    )


@pytest.fixture(scope="module")
def schema():
    parsed = json.loads(run("jobctl", "schema").stdout)
    jsonschema.Draft7Validator.check_schema(parsed)
    return jsonschema.Draft7Validator(parsed)


@pytest.mark.parametrize("job", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda job: job.name)
def test_the_schema_takes_a_job_file_as_written_and_with_its_defaults(job, schema):
    schema.validate(yaml.safe_load(job.read_text()))
    schema.validate(yaml.safe_load(shipped_with_defaults(job)))


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("train: {steps: 10k, learning_rate: 3e-4}", True),
        ("resources: {ranks: {min: 1, max: 2}}", True),
        ("train.epochs: 1", True),
        ("name: 2026", True),
        ("train:", True),
        ("train: {lerning_rate: 1}", False),
        ("train: {steps: many}", False),
        ("train: {steps: 1.5}", False),
        ("train: {schedule: wavy}", False),
        ("train: {activation_checkpointing: 2}", False),
        ("resources: {ranks: 0}", False),
        ("checkpoint: 5m", False),
    ],
)
def test_the_schema_and_jobctl_agree(text, valid, schema, tiny):
    text += "\nmodel: {from: google/mt5-small}\ndata: {train: [train.jsonl], header: true}"
    tiny.file.write_text(text)
    accepted = run("jobctl", "submit", tiny.file, "--dry-run", check=False).returncode == 0
    assert (schema.is_valid(yaml.safe_load(text)), accepted) == (valid, valid)
