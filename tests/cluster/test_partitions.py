"""Each process has a network namespace of its own, and the links between them are cut."""

import re
import time

import pytest

from support.cluster import Cluster
from support.needs import root_tool
from support.network import Network
from support.programs import BIN, run, wait_until

HOSTS = {"coordinator": "10.77.0.1", "a": "10.77.0.2", "b": "10.77.0.3", "c": "10.77.0.4"}


@pytest.fixture
def network():
    with Network(HOSTS) as network:
        yield network


@pytest.fixture
def cluster(network, tmp_path):
    with Cluster(
        tmp_path / "cluster", host=HOSTS["coordinator"], launcher=network.launcher
    ) as running:
        yield running


@pytest.mark.slow_except("a")
@pytest.mark.parametrize("name", ["a", "b"])
def test_a_node_is_cut_off_and_comes_back(name, network, cluster, long_job):
    job = long_job.start(cluster, workers="abc")
    network.ip(f"link set port-{name} nomaster")
    cluster.await_node(name, "LOST")
    cluster.await_step(job, cluster.status(job)["step"] + 5)
    network.ip(f"link set port-{name} master lan")
    long_job.assert_ends_unharmed(cluster, job, restarts=1)
    assert cluster.events(job, "rollback") == []
    cluster.await_node(name, "READY")


@pytest.mark.slow_except("6")
@pytest.mark.parametrize("seconds", [6, 40])
def test_a_cut_off_coordinator_costs_nothing(seconds, network, cluster, long_job):
    job = long_job.start(cluster)

    def change_routes(how):
        for name in "ab":
            network.ip(f"route {how} blackhole {HOSTS[name]}/32")
            network.ip(f"route {how} blackhole {HOSTS['coordinator']}/32", where=name)

    change_routes("add")
    time.sleep(seconds)  # The length of the fault.
    assert "the coordinator's own link" in cluster.status(job)["reason"]
    change_routes("delete")
    long_job.assert_ends_unharmed(cluster, job, restarts=0)
    assert cluster.status(job)["generation"] == 1


def test_a_node_can_speak_but_not_hear_the_coordinator(network, cluster, long_job):
    job = long_job.start(cluster, "train.steps=100000", workers="abc")
    network.ip(f"route add blackhole {HOSTS['b']}/32")
    cluster.await_node("b", "LOST")
    status = cluster.await_step(job, cluster.status(job)["step"] + 5)
    assert ([rank["node"] for rank in status["ranks"]], status["restarts"]) == (["a", "c"], 1)
    cluster.jobctl("cancel", job)
    network.ip(f"route delete blackhole {HOSTS['b']}/32")
    cluster.await_node("b", "READY")

    clean = long_job.submit(cluster, "train.steps=100000")
    losses = cluster.losses(job)
    cluster.await_step(clean, len(losses))
    assert cluster.losses(clean)[: len(losses)] == losses


def test_the_workers_lose_each_other_but_not_the_coordinator(network, cluster, long_job):
    job = long_job.start(cluster)
    for name in "ab":
        network.ip(f"link set port-{name} type bridge_slave isolated on")
    [failure] = wait_until(lambda: cluster.events(job, "failure"), "the stall is noticed")
    assert "check the network between the nodes" in failure
    network.ip("link set port-a type bridge_slave isolated off")
    long_job.assert_ends_unharmed(cluster, job, restarts=1)


def test_ranks_talk_over_the_interface_that_they_are_given(network, cluster, tiny):
    network.ip(f"link add fast type veth peer name fast netns {network.namespace('b')}", where="a")
    join = ["--join", cluster.folder / "coordinator/join.yaml"]
    for number, name in enumerate("ab", 1):
        network.ip(f"address add 10.78.0.{number}/24 dev fast", where=name)
        network.ip("link set fast up", where=name)
        network.ip(f"link set port-{name} type bridge_slave isolated on")
        cluster.start(name, "muster-worker", *join, "--interface", "fast", "--threads", 1)
    cluster.finish(cluster.submit(tiny.file, "resources.ranks=2"))

    wrong = [*join, "--state-dir", cluster.folder / "c", "--interface", "slow"]
    refusal = run(*network.launcher("a"), BIN / "muster-worker", *wrong, check=False)
    assert (refusal.returncode, "fast (10.78.0.1)" in refusal.stderr) == (2, True)


def test_doctor_names_a_slow_link_and_a_blocked_one(network, cluster):
    cluster.add_workers("a", "b", "c")
    shape = "qdisc add dev lan root tbf rate 50mbit burst 64kb latency 50ms"
    run(*network.launcher("a"), root_tool("tc"), *shape.split())
    network.ip(f"route add unreachable {HOSTS['c']}/32", where="b")
    result = cluster.jobctl("doctor", check=False)
    assert result.returncode == 1
    assert re.search(r"warning +a to b carries 0\.0\d+ Gbit/s", result.stdout)
    assert re.search("problem +b to c: can't reach", result.stdout)
