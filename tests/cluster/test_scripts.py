"""Real training libraries, with no change to their scripts, each through a worker's death."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from support.commands import command_job, log_of
from support.programs import torchrun, wait_until

KEYS = {
    # On CPUs, Trainer otherwise can't load its own optimiser's state, under torchrun too.
    "trainer": {
        "checkpoint": {"folder": "out"},
        "outputs": ["final"],
        "env": {"ACCELERATE_TORCH_DEVICE": "cpu"},
    },
    "accelerate": {"checkpoint": {"folder": "out"}},
    "lightning": {"checkpoint": {"folder": "lightning_logs"}, "launcher": "torchrun"},
    "fsdp": {"checkpoint": {"folder": "out"}},
}


@pytest.mark.slow_except("fsdp")
@pytest.mark.parametrize("library", KEYS)
def test_a_script_ends_with_the_weights_that_torchrun_gives_it(library, cluster, tmp_path):
    script = f"with_{library}.py"
    folder = shutil.copytree(Path(__file__).with_name("scripts"), tmp_path / "job")
    file = command_job(folder, [sys.executable, script], resources={"ranks": 2}, **KEYS[library])
    cluster.add_workers("a", "b", "c")
    job = cluster.submit(file)

    def has_saved():
        shutil.rmtree(tmp_path / "saved", ignore_errors=True)
        cluster.jobctl("export", job, tmp_path / "saved", check=False)
        return any(
            path.suffix in (".pt", ".bin", ".ckpt", ".distcp")
            for path in (tmp_path / "saved").rglob("*")
        )

    wait_until(has_saved, "a checkpoint", timeout=240)
    cluster.kill(cluster.status(job)["ranks"][1]["node"])
    cluster.jobctl("wait", job, "--timeout", "4m")

    log = "\n".join(log_of(cluster, job))
    assert cluster.status(job)["restarts"] == 1
    assert [each == "None" for each in re.findall(r"starting from (\S+)", log)] == [
        True,
        True,
        False,
        False,
    ]
    [expected] = set(re.findall("weights ([0-9a-f]{64})", torchrun(2, script, cwd=folder).stdout))
    assert re.findall("weights ([0-9a-f]{64})", log) == [expected] * 2
    assert cluster.events(job, "warning") == []
    cluster.jobctl("export", job, tmp_path / "out")
    rows = cluster.json("metrics", job)
    if library == "trainer":
        assert (tmp_path / "out/final/model.safetensors").read_bytes() == (
            folder / "final/model.safetensors"
        ).read_bytes()
        assert [row["step"] for row in rows if "loss" in row] == list(range(5, 61, 5))
        assert [row["step"] for row in rows if "validation_loss" in row] == [20, 40, 60]
        assert len(log.splitlines()) < 80
    if library == "lightning":
        assert [row["step"] for row in rows if "loss" in row] == [49]
