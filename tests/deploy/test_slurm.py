"""Under Slurm's variables, with a stand-in for srun that starts its tasks on this machine."""

import hashlib
import os
import signal
import socket
import subprocess

import pytest

from support.programs import BIN, ROOT, Trained, run, set_flags, train, wait_until

pytestmark = pytest.mark.slow

SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do
  [[ $1 == --ntasks=* ]] && export SLURM_STEP_NUM_TASKS=${1#*=}
  shift
done
trap 'kill -KILL $(jobs -p)' TERM
for ((task = 0; task < SLURM_STEP_NUM_TASKS; task++)); do
  SLURM_PROCID=$task SLURM_LOCALID=0 SLURMD_NODENAME=n$task "$@" &
done
wait
"""
LONG = ("train.steps=400", "validation.examples=0")


@pytest.fixture
def allocation(tmp_path):
    (tmp_path / "srun").write_text(SRUN)
    (tmp_path / "srun").chmod(0o755)
    return {
        "PATH": f"{tmp_path}:{BIN}:{os.environ['PATH']}",
        "TMPDIR": str(tmp_path),
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_NUM_NODES": "2",
        "SLURM_NTASKS": "2",
        "MUSTER_HOST": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }


def test_the_trainer_under_srun_gives_the_bits_that_it_gives_under_torchrun(
    allocation, tiny, tmp_path
):
    with socket.create_server(("127.0.0.1", 0)) as free:
        store = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    command = ["muster-trainer", "run", tiny.file, "--output", tmp_path / "out", "--threads", 1]
    run(tmp_path / "srun", "--ntasks=2", *command, env=allocation | store)
    assert Trained(tmp_path / "out").result == train(tiny.file, tmp_path / "peer", ranks=2).result


def test_a_job_saves_at_the_time_limit_and_the_next_allocation_ends_it(allocation, tiny, tmp_path):
    folder = tmp_path / "run"
    script = [
        ROOT / "deploy/slurm/muster.sbatch",
        tiny.file,
        folder,
        *set_flags([*LONG, "resources.ranks=2"]),
    ]
    metrics = ["--config", folder / "coordinator/client.yaml", "metrics", 1]
    with subprocess.Popen(script, env=os.environ | allocation) as first:
        try:
            wait_until(
                lambda: run("jobctl", *metrics, check=False).stdout.count("\n") > 5, "it trains"
            )
        finally:
            first.send_signal(signal.SIGTERM)
    assert first.returncode == 143

    assert "goes on after step 0" not in run(*script, env=allocation | {"SLURM_JOB_ID": "8"}).stderr
    assert "rollback" not in (folder / "coordinator.log").read_text()
    weights = hashlib.sha256((folder / "export/model.safetensors").read_bytes()).hexdigest()
    assert weights == train(tiny.file, tmp_path / "peer", *LONG, ranks=2).result["weights_sha256"]
