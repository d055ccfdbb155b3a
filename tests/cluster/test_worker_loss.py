"""A job that loses a worker ends with the weights of one that doesn't."""

import json
import os
import random
import signal
import threading
from contextlib import contextmanager

import psutil
import pytest

from support.cluster import Cluster, is_gone
from support.programs import wait_until
from support.tiny import CONFIG, TinyJob

# Three epochs of four steps.
SETTINGS = (
    "resources.ranks=2",
    "train.epochs=3",
    "train.batch_size=24",
    "checkpoint.every=2 steps",
)
LARGER = {**CONFIG, "d_model": 256, "d_kv": 64, "d_ff": 1024, "num_heads": 4}
SEED = random.randrange(2**32)


@pytest.fixture(scope="module")
def job_file(tmp_path_factory):
    tiny = TinyJob(tmp_path_factory.mktemp("job"))
    (tiny.model / "config.json").write_text(json.dumps(LARGER))
    return tiny.file


@pytest.fixture(scope="module")
def clean(job_file, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("clean") / "cluster") as cluster:
        cluster.add_workers("a", "b")
        job = cluster.submit(job_file, *SETTINGS)
        status = cluster.finish(job)
        assert (status["total_steps"], status["restarts"], status["generation"]) == (12, 0, 1)
        return status["result"], cluster.losses(job)


@contextmanager
def slowed(pid, stride):
    """Lets a trainer run for only `stride` seconds at a time, with a tenth of a second between."""
    over = threading.Event()

    def pace():
        while not over.wait(stride):
            os.kill(pid, signal.SIGSTOP)
            over.wait(0.1)
            os.kill(pid, signal.SIGCONT)

    pacer = threading.Thread(target=pace)
    pacer.start()
    try:
        yield
    finally:
        over.set()
        pacer.join()


def submit_and_catch(cluster, job_file, mode, step):
    """Returns a job that has finished exactly `step` steps. Fast steps are reported together, so
    each try is slower than the last."""
    for attempt in range(5):
        job = cluster.submit(job_file, *SETTINGS, f"recovery.mode={mode}")
        with slowed(cluster.await_state(job, "RUNNING")["ranks"][0]["pid"], 0.05 / 2**attempt):
            if cluster.await_step(job, step)["step"] == step:
                return job
        cluster.jobctl("cancel", job)
    raise AssertionError(f"never saw step {step}")


@pytest.mark.slow_except("at a random step-live", "at a random step-checkpoint")
@pytest.mark.parametrize("mode", ["live", "checkpoint"])
@pytest.mark.parametrize(
    ("step", "victim"),
    [(None, None), (7, "a"), (8, "b")],
    ids=["at a random step", "during an epoch's last step", "just after it"],
)
def test_same_weights(step, victim, mode, cluster, job_file, clean):
    generator = random.Random(f"{SEED} {mode}")
    step, victim = step or generator.randint(1, 10), victim or generator.choice("ab")
    print(f"killing {victim} after step {step}")
    cluster.add_workers("a", "b")
    job = submit_and_catch(cluster, job_file, mode, step)
    cluster.kill(victim)
    cluster.add_workers("c")  # With an empty disk: the checkpoint must have left its node.

    status = cluster.finish(job)
    assert (status["result"], cluster.losses(job)) == clean
    assert (status["restarts"], status["generation"]) == (1, 2)
    cluster.await_node(victim, "LOST")
    log = cluster.jobctl("logs", job).stdout
    if mode == "live":
        assert "took the state of step" in log
        assert not cluster.events(job, "rollback")
    elif step >= 7:
        assert "loaded the checkpoint of step" in log


def test_a_job_takes_the_trainer_that_waits_unless_that_has_died(cluster, tiny):
    def spare():
        children = psutil.Process(cluster.processes["a"].pid).children()
        return next((each for each in children if not is_gone(each)), None)

    cluster.add_workers("a")
    waiting = wait_until(spare, "a trainer waits")
    job = cluster.submit(tiny.file, "train.steps=100000")
    assert cluster.await_step(job, 1)["ranks"][0]["pid"] == waiting.pid
    cluster.jobctl("cancel", job)
    wait_until(lambda: is_gone(waiting), "the job's trainer is gone")
    waiting = wait_until(spare, "another waits")
    waiting.kill()
    wait_until(lambda: is_gone(waiting), "that is dead")
    assert cluster.finish(cluster.submit(tiny.file))["restarts"] == 0
