"""What muster.sbatch and muster-service do that needs neither Slurm nor systemd, nor root."""

import fcntl
import os
import socket

import pytest
from virtual_machine import install

from support.programs import BIN, ROOT, run

STAND_INS = {
    "srun": """
        while [[ $1 == --* ]]; do shift; done
        echo $$ >"$0.pid"
        SLURMD_NODENAME=n1 exec setsid "$@"
    """,
    "scancel": 'kill -TERM -- "-$(<"${0%/*}/srun.pid")"',
    "systemctl": "echo systemctl was called >&2; exit 1",
    "useradd": "echo useradd was called >&2; exit 1",
}


@pytest.fixture
def env(tmp_path):
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "tmp").mkdir()
    return {"PATH": f"{tmp_path}:{BIN}:{os.environ['PATH']}", "TMPDIR": str(tmp_path / "tmp")}


@pytest.fixture
def sbatch(env, tiny, tmp_path):
    env |= {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "1", "MUSTER_HOST": "127.0.0.1"}
    script = [ROOT / "deploy/slurm/muster.sbatch", tiny.file, tmp_path / "run"]
    return lambda *words: run(*script, *words, env=env, check=False, timeout=120)


def test_an_allocation_exports_its_job_and_removes_its_workers_folder(sbatch, tmp_path):
    result = sbatch()
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "run/export/model.safetensors").exists()
    assert not list((tmp_path / "tmp").iterdir())


def test_an_allocation_does_not_need_the_last_ones_port(sbatch, tmp_path):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        only = ["--listen", f"127.0.0.1:{taken.getsockname()[1]}", "--credentials-only"]
        run("muster-coordinator", "--state-dir", tmp_path / "run/coordinator", *only)
        assert sbatch().returncode == 0


def test_a_wrong_job_makes_no_folder(sbatch, tmp_path):
    result = sbatch("--set", "train.lerning_rate=1")
    assert (result.returncode, "lerning_rate" in result.stderr) == (2, True)
    assert not (tmp_path / "run").exists()


def test_a_folder_in_use_is_refused(sbatch, tmp_path):
    (tmp_path / "run").mkdir()
    with (tmp_path / "run/lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another allocation is using it" in sbatch().stderr


def test_an_allocation_whose_workers_cannot_start_ends_and_says_why(sbatch, tmp_path):
    (tmp_path / "srun").write_text("#!/bin/sh\necho no such partition >&2; exit 1")
    result = sbatch()
    assert result.returncode == 1
    assert "every worker has ended: no such partition" in result.stderr


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("coordinator 127.0.0.1:7700 --mirorr /srv", "--mirorr"),
        ("coordinator 127.0.0.1:7700 --max-calls 0", "--max-calls"),
        ("coordinator 127.0.0.1:7700 --help", "nothing was changed"),
        ("coordinator 127.0.0.1:7700 --state-dir other", "before the word coordinator"),
        ("coordinator --web 127.0.0.1:7700", "coordinator HOST:PORT"),
        ("worker join.yaml --cache-size lots", "--cache-size"),
        ("worker client.yaml", "isn't a coordinator's join.yaml"),
        ("worker cut.yaml", "can't use cut.yaml"),
        ("remove worker --help", "remove coordinator|worker"),
    ],
)
def test_muster_service_refuses_a_mistake_before_it_changes_anything(
    words, complaint, env, tmp_path
):
    only = ["--listen", "127.0.0.1:7700", "--credentials-only"]
    run("muster-coordinator", "--state-dir", tmp_path, *only)
    (tmp_path / "cut.yaml").write_text((tmp_path / "join.yaml").read_text().replace("token", "to"))
    command = [install(tmp_path / "prefix"), "--state-dir", "state", *words.split()]
    result = run(*command, env=env, cwd=tmp_path, check=False)
    assert (result.returncode, complaint in result.stderr) == (2, True), result.stderr
    assert "was called" not in result.stderr
    assert not (tmp_path / "state").exists()
    assert not list((tmp_path / "tmp").iterdir())
