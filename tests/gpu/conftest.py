import os
from pathlib import Path

import pytest

from support.gpus import Device, SimulatedGpu, real_gpu
from support.programs import ROOT, run


@pytest.fixture(scope="session")
def gpu(tmp_path_factory):
    """MUSTER_CUDA_BUILD names a folder that is built already, such as an older release's."""
    build = Path(os.environ.get("MUSTER_CUDA_BUILD", ROOT / "build-cuda"))
    if "MUSTER_CUDA_BUILD" not in os.environ:
        env = {"MUSTER_BUILD": str(build)}
        run(ROOT / "scripts/build", "--cuda", "simulation_rig", env=env, timeout=3000)
    return SimulatedGpu(tmp_path_factory.mktemp("simulated"), build)


# With no card, test_gpu_check.py has the one skip that says so.
@pytest.fixture(scope="session", params=["strict", "cuda"] if real_gpu() else ["strict"])
def device(request, tmp_path_factory):
    return Device(request.param, tmp_path_factory.mktemp(request.param))
