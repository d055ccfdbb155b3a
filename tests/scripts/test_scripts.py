"""The two commands that a new user starts with."""

import functools
import hashlib
import json
import os
import shutil
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from support.demo import assert_learned_dates, run_demo
from support.programs import ROOT, run, set_flags, shipped_with_defaults

# Stands in for micromamba: it records its arguments, and makes the prefix.
CLIENT = b'#!/bin/bash\necho "$@" >>"$CALLS"\nmkdir -p "$4"\n'


@pytest.mark.slow
def test_the_demo_recovers_learns_and_leaves_no_process(tmp_path):
    # With no programs named, it builds them as it does for a new user.
    run_demo(tmp_path, {"DEMO_MARK": str(tmp_path), "MUSTER_BIN": ""})
    everyone = psutil.process_iter(["environ"])
    assert [
        each for each in everyone if (each.info["environ"] or {}).get("DEMO_MARK") == str(tmp_path)
    ] == []
    assert_learned_dates(tmp_path / "model")


@pytest.mark.slow
def test_the_study_runs_on_one_two_and_four_ranks(tiny, tmp_path):
    settings = [
        f"model.from={tiny.model}",
        "model.init=random",
        f"data.train={tiny.data}",
        "data.max_target_tokens=14",
        "train.learning_rate=3e-3",
        "train.epochs=12",
    ]
    study = [
        ROOT / "configs/m2lingual-seed.yaml",
        "--local",
        "--price",
        1,
        "--output",
        tmp_path / "out",
    ]
    run(ROOT / "scripts/study", *study, *set_flags(settings))
    report = {row["name"]: row for row in json.loads((tmp_path / "out/report.json").read_text())}
    untrained = report.pop("untrained")
    assert {name: row["ranks"] for name, row in report.items()} == {
        f"trained on {n}": n for n in (1, 2, 4)
    }
    assert all(
        row["validation_loss"] < untrained["validation_loss"] and row["speedup"]
        for row in report.values()
    )
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "model",
        "untrained",
        "report.html",
        "report.json",
    }


@pytest.mark.parametrize("job", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda job: job.name)
def test_the_job_files_are_valid(job):
    assert f'name: "{job.stem}"' in shipped_with_defaults(job)


def test_the_demo_data_is_what_its_script_prints():
    assert (
        run(ROOT / "scripts/make-demo-data").stdout
        == (ROOT / "configs/data/dates.jsonl").read_text()
    )


@pytest.fixture
def bare_machine(tmp_path):
    """Runs `environment build` in a copy of the scripts, with no conda client on PATH."""
    for folder in ("scripts", "environments"):
        shutil.copytree(ROOT / folder, tmp_path / "checkout" / folder)
    (tools := tmp_path / "bin").mkdir()
    for tool in [
        "awk",
        "bash",
        "cat",
        "chmod",
        "curl",
        "dirname",
        "flock",
        "mkdir",
        "mv",
        "rm",
        "sed",
        "sha256sum",
        "touch",
        "uname",
        "python3",
    ]:
        if found := shutil.which(tool):
            (tools / tool).symlink_to(found)
    (release := tmp_path / "site/latest/download").mkdir(parents=True)
    (release / "micromamba-linux-64").write_bytes(CLIENT)
    (release / "micromamba-linux-64.sha256").write_text(hashlib.sha256(CLIENT).hexdigest())
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        env = {
            "PATH": str(tools),
            "HOME": str(tmp_path),
            "CALLS": str(tmp_path / "calls"),
            "MICROMAMBA_RELEASES": f"http://127.0.0.1:{server.server_port}",
        }
        command = ["bash", "-c", "source checkout/scripts/lib/environment.sh; environment build"]
        yield lambda: subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False
        )
        server.shutdown()


def test_micromamba_is_fetched_once_and_uses_conda_forge_alone(bare_machine, tmp_path):
    first, second = bare_machine(), bare_machine()
    assert (first.returncode, second.stdout) == (0, first.stdout)
    assert os.access(tmp_path / "checkout/.tools/micromamba", os.X_OK)
    [call] = (tmp_path / "calls").read_text().splitlines()
    assert "--override-channels --channel conda-forge libtorch=2.10.0" in call


def test_a_client_on_the_path_is_preferred(bare_machine, tmp_path):
    (tmp_path / "bin/conda").write_bytes(CLIENT)
    (tmp_path / "bin/conda").chmod(0o755)
    assert bare_machine().returncode == 0
    assert not (tmp_path / "checkout/.tools").exists()


def test_a_download_that_does_not_match_its_checksum_is_not_run(bare_machine, tmp_path):
    (tmp_path / "site/latest/download/micromamba-linux-64").write_bytes(CLIENT + b"# altered\n")
    result = bare_machine()
    assert result.returncode == 1
    assert "checksum" in result.stderr
    assert not (tmp_path / "calls").exists()
