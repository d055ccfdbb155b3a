import collections
import os
from pathlib import Path

import pytest

from support.cluster import Cluster
from support.tiny import TinyJob

# Several ranks share this machine, which NCCL doesn't allow on one GPU.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
# AWS's client would otherwise look for a cloud machine's metadata service.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# There are more threads than cores, so one that spins keeps the one that it waits for from running.
# OpenMP spins between loops, and Gloo does when a thread that it has woken takes its core.
os.environ["OMP_WAIT_POLICY"] = "passive"
os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))

seconds = collections.Counter()


def log_to(variable, line):
    """CTest hides a passing suite's output, so scripts/test prints these files."""
    if log := os.environ.get(variable):
        with Path(log).open("a") as file:
            print(line, file=file)


def pytest_runtest_logreport(report):
    seconds[report.nodeid] += report.duration
    if report.skipped:
        reason = report.longrepr[2].removeprefix("Skipped: ")
        log_to("MUSTER_SKIP_LOG", f"{report.nodeid}: {reason}")
    if report.when == "teardown":
        log_to("MUSTER_TIME_LOG", f"{seconds[report.nodeid]:7.1f} s  {report.nodeid}")


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    made = yield
    cases = made if isinstance(made, list) else []
    if cases and (marker := cases[0].get_closest_marker("slow_except")):
        ids = [case.callspec.id for case in cases]
        assert set(marker.args) <= set(ids), f"{cases[0].originalname} has the cases {ids}"
        for case in cases:
            if case.callspec.id not in marker.args:
                case.add_marker("slow")
    return made


@pytest.fixture(autouse=True, scope="session")
def own_data_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MUSTER_DATA_CACHE", str(tmp_path_factory.mktemp("tokenised")))
        yield


@pytest.fixture
def cluster(tmp_path):
    """A running coordinator with no workers yet."""
    with Cluster(tmp_path / "cluster") as running:
        yield running


@pytest.fixture
def tiny(tmp_path):
    return TinyJob(tmp_path / "job")
