"""Stores what a release writes, for test_formats.py to open in every later one.

MUSTER_BIN=THAT_RELEASE/build/bin PYTHONPATH=tests python tests/released/write_release.py FOLDER
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from support.cluster import Cluster
from support.programs import Trained, run
from support.tiny import CONFIG, TinyJob

SMALLEST = {**CONFIG, "vocab_size": 40, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1}


def write_cluster(job, scratch, out):
    """Returns what the release itself says of both jobs, having finished the paused one too."""
    with Cluster(scratch / "cluster") as cluster:
        cluster.add_workers("a", "b")
        cluster.finish(cluster.submit(job.file, "name=finished", "data.test=validation"))
        long = ("train.steps=50", "resources.ranks=2", "parallel.shard=optimizer")
        cluster.await_step(cluster.submit(job.file, "name=paused", *long), 5)
        cluster.jobctl("pause", 2)
        said = {"jobs": [cluster.status(1), cluster.status(2)], "losses": [cluster.losses(1)]}
        cluster.jobctl("backup", out / "backup")
        cluster.stop("coordinator")
        shutil.copytree(cluster.folder / "coordinator/blobs", out / "coordinator/blobs")
        with closing(sqlite3.connect(cluster.folder / "coordinator/muster.db")) as database:
            database.execute("VACUUM INTO ?", [str(out / "coordinator/muster.db")])
        cluster.start_coordinator()
        cluster.jobctl("resume", 2)
        cluster.finish(2)
        said["losses"].append(cluster.losses(2))
    return said


def main(out):
    with tempfile.TemporaryDirectory() as scratch:
        job = TinyJob(out / "job")
        (job.model / "config.json").write_text(json.dumps(SMALLEST))
        said = write_cluster(job, Path(scratch), out)
        flags = ["--output", "../run", "--set", "checkpoint.every=12 steps"]
        run("muster-trainer", "run", "tiny.yaml", *flags, cwd=job.folder)
        assert Trained(out / "run").result["step"] == 20
        (out / "said.json").write_text(json.dumps(said) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
