"""muster-service under the real systemd, in a virtual machine that all these tests share."""

import json

import pytest
from virtual_machine import VirtualMachine

from support.programs import wait_until

pytestmark = pytest.mark.slow

COORDINATOR = "muster-service coordinator 127.0.0.1:7700"
WORKER = "muster-service worker /etc/muster/coordinator/join.yaml --name one"
JOBCTL = "jobctl --config /etc/muster/coordinator/client.yaml"
SETTINGS = """
    cat /etc/systemd/system/muster-* /var/lib/muster/join.yaml
    readlink /etc/muster/coordinator
    ls /etc/systemd/system/multi-user.target.wants /tmp
"""


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    machine = VirtualMachine(tmp_path_factory.mktemp("machine"))
    try:
        machine.boot()
        machine.run(f"{COORDINATOR} && {WORKER}")
        yield machine, machine.run(SETTINGS).stdout
    finally:
        machine.cut_power()


@pytest.fixture
def machine(booted):
    """With a coordinator and a worker that run."""
    machine, settings = booted
    if machine.run(SETTINGS, check=False).stdout != settings:
        machine.run(f"{COORDINATOR} && {WORKER}")
    machine.run("systemctl start muster-coordinator muster-worker")
    await_worker(machine)
    yield machine
    print(machine.run("journalctl --lines=40").stdout)


def await_worker(machine):
    def ready():
        nodes = json.loads(machine.run(f"{JOBCTL} nodes -o json", check=False).stdout or "[]")
        return [node["name"] for node in nodes if node["state"] == "READY"] == ["one"]

    wait_until(ready, "the worker is ready", timeout=240)


def processes(machine):
    return [machine.show(role, "MainPID") for role in ("coordinator", "worker")]


def test_a_repeat_restarts_only_what_changed(machine):
    before = processes(machine)
    machine.run(f"{COORDINATOR} && {WORKER}")
    assert processes(machine) == before
    machine.run(f"""{WORKER} --label '50% of $HOME "here"'""")
    assert processes(machine)[0] == before[0]
    [node] = json.loads(machine.run(f"{JOBCTL} nodes -o json").stdout)
    assert node["labels"] == ['50% of $HOME "here"']


@pytest.mark.parametrize("command", [f"{COORDINATOR} --mirorr /srv", f"{WORKER} --slots many"])
def test_a_mistyped_option_does_not_touch_the_running_service(command, machine):
    before = machine.run(SETTINGS).stdout, processes(machine)
    result = machine.run(command, check=False)
    assert (machine.run(SETTINGS).stdout, processes(machine)) == before
    assert (result.returncode, command.split()[-2] in result.stderr) == (2, True)


FAILURES = {
    "a port that is taken": (f"{COORDINATOR} --web 127.0.0.1:7700", "127.0.0.1:7700"),
    "another folder and a wrong address": (
        "muster-service --state-dir /srv/other coordinator nowhere",
        "nowhere",
    ),
    "a missing GPU": (f"{WORKER} --gpus 3", "--gpus names 1 GPU"),
    "another cluster's credentials": (
        "muster-coordinator --state-dir /srv/foreign --listen 127.0.0.1:7700 --credentials-only && "
        "muster-service worker - --name one </srv/foreign/join.yaml",
        "belongs to another cluster",
    ),
}


@pytest.mark.parametrize(("command", "cause"), FAILURES.values(), ids=FAILURES)
def test_a_change_that_fails_at_the_start_is_taken_back(command, cause, machine):
    before = machine.run(SETTINGS).stdout
    result = machine.run(command, check=False)
    assert machine.run(SETTINGS).stdout == before
    assert (result.returncode, cause in result.stderr) == (1, True)
    assert "runs again with its earlier settings" in result.stderr
    await_worker(machine)


def test_a_change_that_is_interrupted_is_taken_back(machine):
    before = machine.run(SETTINGS).stdout
    machine.run(f"""
        {WORKER} --label new &
        until grep -q '"new"' /etc/systemd/system/muster-worker.service; do sleep 0.1; done
        kill -HUP $! && ! wait $!
    """)
    assert machine.run(SETTINGS).stdout == before
    await_worker(machine)


def test_a_first_start_that_fails_installs_nothing(machine):
    machine.run("muster-service remove worker && test -e /var/lib/muster/worker/identity")
    before = machine.run(SETTINGS).stdout
    assert machine.run(f"{WORKER} --gpus 3", check=False).returncode == 1
    assert machine.run(SETTINGS).stdout == before
    assert machine.show("worker", "LoadState", "ActiveState") == ("not-found", "inactive")


def test_a_worker_can_be_set_up_before_its_coordinator(machine):
    machine.run("systemctl stop muster-coordinator")
    assert "can't reach" in machine.run(f"{WORKER} --label early").stderr
    machine.run(COORDINATOR)
    await_worker(machine)


@pytest.mark.parametrize(
    ("role", "file"), [("coordinator", "coordinator/muster.db"), ("worker", "join.yaml")]
)
def test_a_service_that_needs_a_person_is_not_restarted(role, file, machine):
    path, job = f"/var/lib/muster/{file}", "{kind: command, command: 'true'}"
    # A coordinator with no blobs would be right to make a new database.
    machine.run(f"""
        set -e
        mkdir -p /srv/job && echo "{job}" >/srv/job/job.yaml && {JOBCTL} submit /srv/job/job.yaml
        systemctl stop muster-{role}
        find /var/lib/muster/coordinator/blobs -type f -exec touch --date='2 days ago' {{}} +
        mkdir /srv/{role} && mv {path}* /srv/{role}
        systemctl start muster-{role}
    """)
    try:
        wait_until(lambda: machine.show(role, "ActiveState") == ("failed",), "systemd gives up")
        assert machine.show(role, "ExecMainStatus", "NRestarts") == ("2", "0")
    finally:
        machine.run(f"systemctl stop muster-{role}; cp -a /srv/{role}/* $(dirname {path})")


def test_the_services_come_back_after_a_kill_and_after_a_power_cut(machine):
    before = processes(machine)
    machine.run("systemctl kill --signal=KILL muster-coordinator muster-worker")
    wait_until(lambda: not {*before, ("0",)} & set(processes(machine)), "both are restarted")
    await_worker(machine)

    machine.run("sync")
    machine.cut_power()
    machine.boot()
    wait_until(lambda: "connected as" in machine.run("journalctl --boot").stdout, "it joins", 240)
    await_worker(machine)
    assert "muster" not in machine.run("systemd-analyze verify /etc/systemd/system/muster-*").stderr
