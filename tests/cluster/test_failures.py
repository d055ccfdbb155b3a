"""Real processes, killed and frozen. Each job must end with the clean run's weights."""

import os
import signal

import psutil
import pytest

from support.cluster import is_gone
from support.programs import wait_until


def trainers(cluster, job):
    return [rank["pid"] for rank in cluster.await_state(job, "RUNNING")["ranks"]]


def await_restart(cluster, job, count):
    cluster.await_status(job, lambda status: status["restarts"] >= count, f"restart {count}")


@pytest.mark.slow_except("killed-0", "frozen-1")
@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_trainer_fails_and_its_peer_keeps_its_process(number, rank, cluster, long_job):
    job = long_job.start(cluster)
    before = trainers(cluster, job)
    os.kill(before[rank], number)
    await_restart(cluster, job, 1)
    after = trainers(cluster, job)
    assert after[rank] != before[rank]
    assert after[1 - rank] == before[1 - rank]
    long_job.assert_ends_unharmed(cluster, job, restarts=1)
    [failure] = cluster.events(job, "failure")
    assert failure.startswith(f"rank {rank} on ")


def test_every_trainer_dies_and_the_job_returns_to_its_checkpoint(cluster, long_job):
    job = long_job.start(cluster)
    for pid in trainers(cluster, job):
        os.kill(pid, signal.SIGKILL)
    long_job.assert_ends_unharmed(cluster, job, restarts=2)
    assert "loaded the checkpoint" in cluster.jobctl("logs", job).stdout


def test_the_survivor_dies_in_the_middle_of_the_recovery(cluster, long_job):
    job = long_job.start(cluster)
    first, second = trainers(cluster, job)
    os.kill(first, signal.SIGKILL)
    await_restart(cluster, job, 1)
    os.kill(second, signal.SIGKILL)
    long_job.assert_ends_unharmed(cluster, job, restarts=2)


@pytest.mark.slow_except("checkpoint")
@pytest.mark.parametrize("mode", ["live", "checkpoint"])
def test_a_kill_in_the_middle_of_a_save(mode, cluster, long_job):
    job = long_job.start(cluster, f"recovery.mode={mode}")
    victim = psutil.Process(trainers(cluster, job)[0])
    while not any(".writing-" in name for name in os.listdir(cluster.blobs("a"))):  # noqa: PTH208
        assert not is_gone(victim), "the job ended with no save seen"
    victim.kill()
    long_job.assert_ends_unharmed(cluster, job, restarts=1)


def test_a_frozen_node_is_replaced_and_its_old_rank_is_killed_when_it_returns(cluster, long_job):
    job = long_job.start(cluster)
    stale = psutil.Process(trainers(cluster, job)[1])
    cluster.signal("b", signal.SIGSTOP)
    stale.suspend()
    cluster.add_workers("c")
    cluster.await_node("b", "LOST")
    stale.resume()
    cluster.signal("b", signal.SIGCONT)
    cluster.await_node("b", "READY")
    wait_until(lambda: is_gone(stale), "the stale trainer is gone")
    long_job.assert_ends_unharmed(cluster, job, restarts=1)
    assert cluster.events(job, "failure") == ["lost rank 1: b stopped answering"]


@pytest.mark.slow_except("9", "19")
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP], ids=str)
def test_training_goes_on_while_the_coordinator_is_away(number, cluster, long_job):
    job = long_job.start(cluster)
    cluster.signal("coordinator", number)

    def has_exported():
        return any(b'"shared.weight"' in read_start(blob) for blob in cluster.blobs("a").iterdir())

    wait_until(has_exported, "rank 0 has exported the model")
    if number == signal.SIGSTOP:
        cluster.signal("coordinator", signal.SIGCONT)
    else:
        cluster.kill("coordinator")
        cluster.start_coordinator()
    long_job.assert_ends_unharmed(cluster, job, restarts=0)
    assert cluster.status(job)["generation"] == 1
    lines = [(line["rank"], line["text"]) for line in cluster.json("logs", job)]
    assert len(lines) == len(set(lines))


def read_start(path):
    try:
        with path.open("rb") as file:
            return file.read(20000)
    except FileNotFoundError:
        return b""


def test_the_whole_cluster_loses_power(cluster, long_job):
    job = long_job.start(cluster)
    for name in ("coordinator", "a", "b"):
        cluster.kill(name)
    cluster.start_worker("a")  # Before the coordinator is back.
    cluster.start_coordinator()
    cluster.start_worker("b")
    long_job.assert_ends_unharmed(cluster, job, restarts=1)


def test_a_job_out_of_restarts_fails_and_can_be_resumed(cluster, long_job):
    job = long_job.start(cluster, "recovery.max_restarts=0")
    os.kill(trainers(cluster, job)[1], signal.SIGKILL)
    result = cluster.jobctl("wait", job, check=False)
    assert result.returncode == 100
    assert "SIGKILL" in result.stderr
    assert f"jobctl resume {job}" in result.stderr
    saved = cluster.status(job)["checkpoint"]["step"]
    cluster.jobctl("resume", job)
    long_job.assert_ends_unharmed(cluster, job, restarts=0)
    assert f"loaded the checkpoint of step {saved}" in cluster.jobctl("logs", job).stdout


@pytest.mark.parametrize(
    ("override", "bad_row", "message"),
    [
        ("name=x", '{"source": "no target"}', 'train.jsonl:101: the row has no column "target"'),
        ("model.from=huge", "", "this job can't fit: on 2 ranks"),
        ("train.weight_decay=10", "", "train.learning_rate"),
    ],
    ids=["bad data", "too large", "diverges"],
)
def test_what_a_restart_cannot_cure_fails_at_once(override, bad_row, message, cluster, tiny):
    tiny.data.write_text(tiny.data.read_text() + bad_row)
    (huge := tiny.folder / "huge").mkdir()
    (huge / "tokenizer.json").write_bytes((tiny.model / "tokenizer.json").read_bytes())
    (huge / "config.json").write_text('{"model_type": "mt5", "d_model": 100000, "d_ff": 1000000}')
    settings = ("resources.ranks=2", "train.learning_rate=1000", "checkpoint.every=1 step")
    job = cluster.submit(tiny.file, *settings, override)
    cluster.add_workers("a", "b")  # Only now, or `submit` itself would refuse what is too large.
    assert cluster.jobctl("wait", job, check=False).returncode == 100
    status = cluster.status(job)
    assert message in status["reason"]
    assert status["restarts"] == 0
