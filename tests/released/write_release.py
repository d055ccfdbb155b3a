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

import yaml

from support import llama
from support.cluster import Cluster
from support.programs import Trained, run, write_lines
from support.tiny import CONFIG, TinyJob, rows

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


def write_chat(out):
    """A paused chat job, whose template has a system turn that the first rules leave out."""
    template = (
        "{{ bos_token }}{% for m in [{'role': 'system', 'content': 'Be kind.'}] + messages %}"
        "<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content }}<|eot_id|>{% endfor %}"
        "{% if add_generation_prompt %}"
        "<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
    )
    specials = ("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>")
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    with tempfile.TemporaryDirectory() as name, Cluster(Path(name) / "cluster") as cluster:
        llama.write_model(Path(name) / "model", template, specials, num_hidden_layers=1, **shape)
        job = llama.write_job(Path(name), "model", llama.pairs(20), steps=400)
        write_paused(cluster, job, out)


def write_paused(cluster, job, out):
    """Backs the job up after a few steps, and notes what the release made of the next twenty."""
    cluster.add_workers("a")
    cluster.await_step(cluster.submit(job), 5)
    cluster.jobctl("pause", 1)
    cluster.jobctl("backup", out / "backup")
    step = cluster.status(1)["step"]
    cluster.jobctl("resume", 1)
    cluster.finish(1)
    steps = [[row["tokens"], row["loss"]] for row in cluster.json("metrics", 1)]
    (out / "steps.json").write_text(json.dumps(steps[: step + 20]) + "\n")


def write_translation(out):
    """A paused job that trims, trains both directions, and took a header for a row."""
    with tempfile.TemporaryDirectory() as name, Cluster(Path(name) / "cluster") as cluster:
        job = TinyJob(Path(name) / "job")
        (job.model / "config.json").write_text(json.dumps(SMALLEST))
        words = [row["source"] for row in rows(300) if row["source"].isascii()][:30]
        (job.folder / "news.en").write_text("".join(f"{word}\n" for word in words))
        (job.folder / "news.de").write_text("".join(f"{word[::-1]}\n" for word in words))
        (job.folder / "more.csv").write_text("English sentence,German sentence\nab,ba\n")
        write_lines(job.folder / "dev.jsonl", [{"source": "a", "target": "ж字"}])
        settings = yaml.safe_load(job.file.read_text())
        settings["model"]["trim_vocabulary"] = True
        corpora = ["news.en -> news.de", "news.de -> news.en", "more.csv"]
        settings["data"] = {"train": corpora, "validation": "dev.jsonl", "test": 0.2}
        settings["train"]["steps"] = 1500
        settings["generation"] = {"max_tokens": 4}
        job.file.write_text(yaml.safe_dump(settings))
        write_paused(cluster, job.file, out)
        cluster.jobctl("export", 1, Path(name) / "export")
        config = json.loads((Path(name) / "export/config.json").read_text())
        said = {
            "test": cluster.status(1)["result"]["test"]["sha256"],
            "vocab_size": config["vocab_size"],
        }
        (out / "said.json").write_text(json.dumps(said) + "\n")


def main(out):
    with tempfile.TemporaryDirectory() as scratch:
        job = TinyJob(out / "job")
        (job.model / "config.json").write_text(json.dumps(SMALLEST))
        said = write_cluster(job, Path(scratch), out)
        flags = ["--output", "../run", "--set", "checkpoint.every=12 steps"]
        run("muster-trainer", "run", "tiny.yaml", *flags, cwd=job.folder)
        assert Trained(out / "run").result["step"] == 20
        (out / "said.json").write_text(json.dumps(said) + "\n")
    write_chat(out / "chat")
    write_translation(out / "translation")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
