"""scripts/gpu-check, with the programs of this build and as an archive."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support.cluster import is_gone
from support.gpus import SimulatedGpu, real_gpu
from support.needs import root_tool, tool
from support.programs import BIN, ROOT, run, wait_until

PHASES = ["kernels", "collectives", "cluster", "anywhere", "race"]
# The limits are for a machine that has nothing else to do.
PATIENT = [f"--phase={name}=900" for name in PHASES]
WHEEL = "2.11.0"


def gpu_check(folder, *flags, program=BIN / "muster-device-check"):
    flags = ("--program", program, "--output", folder, *flags)
    result = run(ROOT / "scripts/gpu-check", *flags, env={"PYTHON": sys.executable}, check=False)
    print(result.stdout, result.stderr)
    return result, json.loads((folder / "results.json").read_text())["phases"]


def test_on_the_cpu_three_ranks_outlive_a_frozen_one(tmp_path):
    result, phases = gpu_check(tmp_path, "--cpu", *PATIENT[:2])
    assert result.returncode == 0
    assert "a sum over the survivors" in result.stdout
    assert "a sum over the survivors" in (tmp_path / "report.txt").read_text()
    assert [phase["outcome"] for phase in phases.values()] == ["passed"] * 2


def test_a_phase_that_fails_or_hangs_stops_no_other_and_leaves_no_process(tmp_path):
    program = tmp_path / "muster-device-check"
    program.write_text(
        f'#!/bin/sh\n[ "$2" = group ] && exit 1\necho $$ >{tmp_path}/pid\nexec sleep 600\n'
    )
    program.chmod(0o755)
    flags = ["--cpu", "--phase=kernels=2", "--phase=collectives", "--phase=cluster"]
    result, phases = gpu_check(tmp_path, *flags, program=program)
    assert result.returncode == 1
    assert [phase["outcome"] for phase in phases.values()] == ["failed", "failed", "skipped"]
    assert "past its limit" in phases["kernels"]["checks"][0]["summary"]
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or is_gone(psutil.Process(pid))


def test_a_hangup_ends_what_was_started_and_keeps_the_other_phases_results(tmp_path):
    program = tmp_path / "muster-device-check"
    program.write_text(
        f"#!/bin/sh\n[ -e {tmp_path}/again ] || exit 0\necho $$ >{tmp_path}/pid\nkill -STOP $$\n"
    )
    program.chmod(0o755)
    gpu_check(tmp_path, "--cpu", *PATIENT[:2], program=program)
    (tmp_path / "again").touch()
    command = [ROOT / "scripts/gpu-check", "--cpu", "--program", program, "--output", tmp_path]
    with subprocess.Popen(
        [*command, PATIENT[0]], env={**os.environ, "PYTHON": sys.executable}
    ) as top:
        wait_until(
            lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text(), "it runs"
        )
        frozen = psutil.Process(int((tmp_path / "pid").read_text()))
        top.send_signal(signal.SIGHUP)
    wait_until(lambda: is_gone(frozen), "the frozen process is gone")
    phases = json.loads((tmp_path / "results.json").read_text())["phases"]
    assert [phase["outcome"] for phase in phases.values()] == ["interrupted", "passed"]
    assert "kernels passed" in (tmp_path / "report.txt").read_text()


@pytest.fixture(scope="module")
def wheel():
    """A Python with pip's PyTorch for CUDA, kept beside the environments."""
    if "release 13." not in run(tool("nvcc"), "--version").stdout:
        pytest.skip(f"needs CUDA 13's nvcc, to build against PyTorch {WHEEL}")
    folder = Path((BIN.parent / "environment").read_text().strip()).with_name(f"wheel-{WHEEL}")
    if not (folder / ".complete").exists():
        run(sys.executable, "-m", "venv", "--clear", folder)
        packages = [f"torch=={WHEEL}", "transformers==5.17.*"]
        run(folder / "bin/pip", "install", "--no-compile", *packages, timeout=2400)
        (folder / ".complete").touch()
    return {"PYTHON": str(folder / "bin/python")}


@pytest.fixture(scope="module")
def archive(wheel, tmp_path_factory):
    file = tmp_path_factory.mktemp("packed") / "check.tar.xz"
    run(ROOT / "scripts/gpu-check", "--pack", file, env=wheel, timeout=2400)
    return file


@pytest.mark.slow
def test_the_archives_trainer_runs_on_simulated_gpus(archive, tiny, tmp_path):
    [build] = ROOT.glob(f"build-wheel-{WHEEL}*")
    run(ROOT / "scripts/build", "--cpu", "simulated_gpu", env={"MUSTER_BUILD": str(build)})
    gpu = SimulatedGpu(tmp_path, build)
    settings = ("parallel={shard: vocabulary, pipeline: 2}", "train.steps=3", "data.test=0.02")
    settings += ("generation.max_tokens=2",)
    # CUDA 13 has no code for a P100.
    trained = gpu.train(tiny.file, tmp_path / "out", *settings, ranks=4, SIMULATED_GPU_MAJOR="9")
    assert (trained.result["step"], trained.counts["collectives"] > 0) == (3, True)


@pytest.mark.slow
def test_the_archive_passes_every_phase_with_no_checkout_no_toolchain_and_no_network(
    archive, wheel, tmp_path
):
    unshare, ip = root_tool("unshare"), root_tool("ip")
    assert archive.stat().st_size < 60e6
    shutil.unpack_archive(archive, tmp_path)
    toolchain = (BIN.parent / "environment").read_text().strip()
    cuda = Path(tool("nvcc")).resolve().parents[1]
    script = f"""
        {ip} link set lo up
        for folder in {ROOT} {toolchain} {cuda}; do mount -t tmpfs none $folder; done
        muster-gpu-check/scripts/gpu-check --cpu {" ".join(PATIENT)}
    """
    print(run(unshare, "--mount", "--net", "bash", "-ec", script, env=wheel, cwd=tmp_path).stdout)
    results = json.loads((tmp_path / "gpu-check-results/results.json").read_text())
    assert results["machine"]["build"].endswith(f"libtorch-{WHEEL}")
    checks = {name: phase["checks"] for name, phase in results["phases"].items()}
    assert {check["outcome"] for name in PHASES for check in checks[name]} == {"passed"}
    assert len([check for check in checks["cluster"] if check["weights_sha256"]]) == 6
    assert len([check for check in checks["anywhere"] if "weights_sha256" in check]) == 2
    assert len([check for check in checks["race"] if "muster_speedup" in check]) == 5

    unpacked = tmp_path / "muster-gpu-check/scripts/gpu-check"
    refusal = run(unpacked, "--cpu", env={"PYTHON": sys.executable}, check=False, cwd=tmp_path)
    assert f"this archive is for PyTorch {WHEEL}" in refusal.stderr


def test_on_a_gpu():
    if not real_gpu():
        pytest.skip("needs an NVIDIA GPU, and a build for CUDA")
    with_gpus = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
    subprocess.run([BIN / "muster-device-check", "0", "kernels"], env=with_gpus, check=True)
