import fcntl
import functools
import json
import os
from pathlib import Path

import pytest

from support.cluster import Cluster
from support.tiny import TinyJob


class LongJob:
    """A tiny job on two ranks that lasts long enough to have things done to it."""

    SETTINGS = (
        "resources.ranks=2",
        "train.steps=400",
        "checkpoint.every=25 steps",
        "validation.examples=0",
    )

    def __init__(self, folder):
        self.folder = folder
        self.file = TinyJob(folder / "job").file

    @functools.cached_property
    def clean(self):
        """The result and the losses with no fault. Under scripts/test, all suites share one run."""
        shared = Path(os.environ.get("MUSTER_TEST_SCRATCH", self.folder)) / "long-job.json"
        with shared.open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not shared.read_text():
                with Cluster(self.folder / "cluster") as cluster:
                    cluster.add_workers("a", "b")
                    job = self.submit(cluster)
                    json.dump([cluster.finish(job)["result"], cluster.losses(job)], file)
                    file.flush()
            return json.loads(shared.read_text())

    @property
    def result(self):
        return self.clean[0]

    @property
    def losses(self):
        return self.clean[1]

    def submit(self, cluster, *overrides):
        return cluster.submit(self.file, *self.SETTINGS, *overrides)

    def start(self, cluster, *overrides, workers="ab"):
        """Returns the job once it has a checkpoint."""
        cluster.add_workers(*workers)
        job = self.submit(cluster, *overrides)
        cluster.await_checkpoint(job)
        return job

    def assert_ends_unharmed(self, cluster, job, restarts):
        status = cluster.finish(job)
        assert status["result"] == self.result
        assert cluster.losses(job) == self.losses
        assert status["restarts"] == restarts

    def assert_ends_close(self, cluster, job, after_step):
        """For a job whose number of ranks, and so order of additions, changed at `after_step`."""
        status = cluster.finish(job)
        compared = after_step + 20
        assert cluster.losses(job)[:compared] == pytest.approx(self.losses[:compared], rel=1e-4)
        return status


@pytest.fixture(scope="session")
def long_job(tmp_path_factory):
    return LongJob(tmp_path_factory.mktemp("long"))
