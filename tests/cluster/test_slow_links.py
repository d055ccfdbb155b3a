"""Transfers over links that are slow, or that keep breaking."""

import os

import pytest

from support.cluster import Cluster
from support.commands import command_job
from support.needs import root_tool
from support.network import Network
from support.programs import BIN, run
from support.relay import Relay

NAMES = ["coordinator", "near", "far", "uplink", "downlink"]
HOSTS = {name: f"10.77.0.{number}" for number, name in enumerate(NAMES, 1)}
SIZE = 20_000_000
SAVE = "mkdir -p checkpoints && cp payload checkpoints"


def job_with_payload(folder, size, command=SAVE):
    """Random bytes, which the folder's archive can't shrink."""
    file = command_job(folder, command)
    (folder / "payload").write_bytes(os.urandom(size))
    return file


def assert_exported(tmp_path):
    assert (tmp_path / "out/payload").read_bytes() == (tmp_path / "job/payload").read_bytes()


def test_progress_resets_the_count_of_failures(cluster, tmp_path):
    """jobctl gives up after 60 failures in a row, and each of these transfers meets more."""
    cluster.add_workers("a")
    file = job_with_payload(tmp_path / "job", 12_000_000)
    with Relay(cluster) as relay:
        relay.cut_after = 150_000
        job = int(run("jobctl", "--config", relay.config, "submit", file).stdout)
        assert relay.cuts > 61
        cluster.jobctl("wait", job)
        relay.cuts = 0
        run("jobctl", "--config", relay.config, "export", job, tmp_path / "out")
        assert relay.cuts > 61
    assert_exported(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["submit", "export"])
def test_a_coordinator_that_goes_silent_in_a_transfer_is_given_up(command, cluster, tmp_path):
    file = job_with_payload(tmp_path / "job", 4_000_000)
    arguments = [file]
    if command == "export":
        cluster.add_workers("a")
        arguments = [int(cluster.jobctl("submit", file, "--wait").stdout), tmp_path / "out"]
    with Relay(cluster) as relay:
        relay.silent_after = 1_000_000
        result = run(
            "jobctl", "--config", relay.config, command, *arguments, check=False, timeout=100
        )
    assert result.returncode != 0
    assert "can't reach the coordinator" in result.stderr


@pytest.fixture
def network():
    """The host "far" has 1 Mbit/s each way, through routers that queue whatever they are given.

    A token bucket on the sender's own device would be kinder, as Linux keeps that queue short.
    """
    shape = "qdisc add dev lan root tbf rate 1mbit burst 16kb latency 60s"
    forward = "cd /proc/sys/net/ipv4; echo 1 >ip_forward; echo 0 | tee conf/*/send_redirects"
    paths = [("far", "uplink", "coordinator"), ("coordinator", "downlink", "far")]
    with Network(HOSTS) as network:
        for sender, router, receiver in paths:
            run(*network.launcher(router), "sh", "-ec", forward)
            run(*network.launcher(router), root_tool("tc"), *shape.split())
            # Unlike BBR, which some kernels prefer, Reno fills any queue, and every kernel has it.
            route = f"route add {HOSTS[receiver]} via {HOSTS[router]} congctl reno"
            network.ip(route, where=sender)
        yield network


@pytest.fixture
def remote(network, tmp_path):
    with Cluster(tmp_path / "cluster", host=HOSTS["coordinator"], launcher=network.launcher) as up:
        yield up


def jobctl_from_afar(cluster, *arguments):
    return run(*cluster.launcher("far"), BIN / "jobctl", "--config", cluster.config, *arguments)


def assert_never_cut(cluster):
    """A transfer would go on after a cut, but on a new connection."""
    counters = run(*cluster.launcher("far"), "grep", "^Tcp:", "/proc/net/snmp").stdout
    names, values = map(str.split, counters.splitlines())
    # A worker connects for its reports, its uploads, its download and its rank's rendezvous.
    assert int(values[names.index("ActiveOpens")]) <= 4


@pytest.mark.slow
class TestTwentyMegabytesAtOneMegabit:
    def test_from_jobctl(self, remote, tmp_path):
        jobctl_from_afar(remote, "submit", job_with_payload(tmp_path / "job", SIZE))
        assert_never_cut(remote)

    def test_to_jobctl(self, remote, tmp_path):
        remote.add_workers("near")
        file = job_with_payload(tmp_path / "job", SIZE)
        job = int(remote.jobctl("submit", file, "--wait").stdout)
        jobctl_from_afar(remote, "export", job, tmp_path / "out")
        assert_never_cut(remote)
        assert_exported(tmp_path)

    def test_from_a_worker(self, remote, tmp_path):
        remote.add_workers("far")
        save = f"mkdir -p checkpoints && head -c {SIZE} /dev/urandom >checkpoints/payload"
        job = remote.submit(command_job(tmp_path / "job", save))
        remote.jobctl("wait", job, "--timeout", "5m")
        assert_never_cut(remote)
        remote.jobctl("export", job, tmp_path / "out")
        assert (tmp_path / "out/payload").stat().st_size == SIZE

    def test_to_a_worker(self, remote, tmp_path):
        remote.add_workers("far")
        job = remote.submit(job_with_payload(tmp_path / "job", SIZE, "test -s payload"))
        remote.jobctl("wait", job, "--timeout", "5m")
        assert_never_cut(remote)
