import pytest

from support.gpus import SimulatedGpu, strict_programs


@pytest.fixture(scope="session")
def gpu(tmp_path_factory):
    return SimulatedGpu(tmp_path_factory.mktemp("simulated"))


@pytest.fixture(scope="session")
def strict(tmp_path_factory):
    return strict_programs(tmp_path_factory.mktemp("strict"))
