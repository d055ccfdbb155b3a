"""With train.reproducible: anywhere, nothing about the ranks changes a bit of the weights."""

import json
from pathlib import Path

import pytest

from support.cluster import Cluster
from support.families import FAMILIES, write_job
from support.faults import with_faults
from support.layouts import assert_same_training
from support.programs import run, set_flags, train, train_on_ranks, write_lines
from support.tiny import write_tokenizer

ANYWHERE = "train.reproducible=anywhere"
# Steps have several rounds, and in some a rank has no parcel.
SETTINGS = (
    "train.micro_batch_tokens=150",
    "train.weight_decay=0.1",
    "train.label_smoothing=0.1",
    "validation.every=7 steps",
)
AVX2 = {"MUSTER_CPU": "avx2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


def bits_of(trained):
    keys = ("loss", "grad_norm", "validation_loss")
    return trained.result["weights_sha256"], [[row.get(k) for k in keys] for row in trained.metrics]


def on_mixed_ranks(job, output, *settings, ranks):
    """Odd ranks have AVX2 at most, and each has another number of threads."""

    def env(rank):
        return {"OMP_NUM_THREADS": str(1 + rank % 3), "OMP_WAIT_POLICY": "passive"} | (
            AVX2 if rank % 2 else {}
        )

    return train_on_ranks(job, output, ANYWHERE, *settings, ranks=ranks, env=env)


@pytest.mark.slow_except("mt5", "nllb", "gemma2")
@pytest.mark.parametrize("family", FAMILIES)
def test_any_ranks_give_one_hash_and_the_usual_losses(family, tmp_path):
    job = write_job(family, tmp_path)
    alone = train(job, tmp_path / "alone", ANYWHERE, *SETTINGS)
    for ranks, shard in ((2, "none"), (3, "vocabulary")):
        layout = f"parallel.shard={shard}"
        divided = on_mixed_ranks(job, tmp_path / shard, *SETTINGS, layout, ranks=ranks)
        assert bits_of(divided) == bits_of(alone)
    for row in alone.metrics:
        assert row.pop("share_of_rank_0") == 1
    assert_same_training(alone, train(job, tmp_path / "usual", *SETTINGS))


@pytest.mark.slow_except("LoRA")
@pytest.mark.parametrize(
    "settings",
    [
        ("model.lora={rank: 3, dropout: 0.1}", "train.activation_checkpointing=true"),
        ("train.embeddings_only_steps=5", "train.parcels=3"),
        ("train.objective=spans", "data.text=source"),
        ("validation.keep=best", "validation.every=3 steps", "data.max_examples=9"),
    ],
    ids=["LoRA", "embeddings first", "spans", "the best weights"],
)
def test_other_ways_to_train(settings, tiny, tmp_path):
    if "data.text=source" in settings:
        write_tokenizer(tiny.model, sentinels=20)
    alone = train(tiny.file, tmp_path / "alone", ANYWHERE, *settings)
    for ranks, shard in ((4, "none"), (2, "vocabulary")):
        layout = f"parallel.shard={shard}"
        divided = on_mixed_ranks(tiny.file, tmp_path / shard, *settings, layout, ranks=ranks)
        assert bits_of(divided) == bits_of(alone)


@pytest.mark.parametrize("family", ["mt5", "llama"])
def test_avx2_and_avx512_agree_on_wide_layers_and_long_sequences(family, tmp_path):
    if "avx512f" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs a processor with AVX-512")
    wide = {"d_model": 150, "d_kv": 40, "d_ff": 700} if family == "mt5" else {"hidden_size": 300}
    job = write_job(family, tmp_path, **wide)
    rows = [
        {"source": "ab cd efg " * (5 + 9 * i), "target": "dim" * (2 + 20 * i)} for i in range(6)
    ]
    settings = (f"data.train={write_lines(tmp_path / 'long.jsonl', rows)}", "data.validation=0")
    settings += ("train.steps=3", "train.parcels=2", "data.max_target_tokens=400", ANYWHERE)
    results = [
        bits_of(train(job, tmp_path / str(len(env)), *settings, env=env)) for env in ({}, AVX2)
    ]
    assert results[0] == results[1]


@pytest.mark.parametrize("shard", ["none", "vocabulary"])
def test_joins_kills_and_pauses_change_nothing(shard, cluster, tiny, tmp_path):
    settings = (ANYWHERE, "train.steps=800", "checkpoint.every=25 steps", "validation.examples=0")
    cluster.add_workers("a", "b")
    ranks = "resources.ranks={min: 1, max: 4}"
    job = cluster.submit(tiny.file, *settings, ranks, f"parallel.shard={shard}")

    def await_steps_on(count):
        def has_stepped(status):
            return status["step"] > 0 and cluster.json("metrics", job)[-1]["ranks"] == count

        cluster.await_status(job, has_stepped, f"it trains on {count} ranks")
        # A sharded job could otherwise go back to before those steps.
        cluster.await_checkpoint(job, cluster.status(job)["step"])

    await_steps_on(2)
    cluster.add_workers("c", slots=2)
    await_steps_on(4)
    cluster.kill("a")
    await_steps_on(3)
    cluster.jobctl("pause", job)
    cluster.await_state(job, "PAUSED")
    cluster.kill("c")
    cluster.jobctl("resume", job)
    result = cluster.finish(job)["result"]
    assert {row["ranks"] for row in cluster.json("metrics", job)} >= {1, 2, 3, 4}
    alone = train(tiny.file, tmp_path / "alone", *settings)
    assert result["weights_sha256"] == alone.result["weights_sha256"]
    assert cluster.losses(job) == alone.losses
    replay = cluster.jobctl("verify", job, "--from", 0)
    assert "on a, b, c, and again on b; a node in both" in replay.stderr


@pytest.mark.parametrize(
    "setting",
    [
        "train.precision=bf16-mixed",
        "train.optimizer=adafactor",
        "train.send_gradients=int8",
        "train.head=sparse",
        "parallel.tensor=2",
        "parallel.pipeline=2",
        "parallel.shard=all",
    ],
)
def test_what_it_does_not_cover_is_refused_by_name(setting, tiny):
    flags = set_flags([ANYWHERE, "resources.ranks=2", setting])
    refusal = run("jobctl", "submit", tiny.file, "--dry-run", *flags, check=False)
    assert refusal.returncode == 2
    assert f"doesn't cover {setting.split('=')[0]}" in refusal.stderr


def test_the_plan_offers_only_layouts_that_it_covers(tiny):
    flags = ["--ranks=4", "--device=cpu", "--memory=8GB", "-o", "json", "--set", ANYWHERE]
    layouts = json.loads(run("jobctl", "plan", tiny.file, *flags).stdout)["layouts"]
    assert sorted(each["shard"] for each in layouts) == ["none", "vocabulary"]


def test_verify_finds_the_stretch_in_which_one_bit_was_flipped(tiny, tmp_path):
    def launcher(name):
        faults = {**with_faults(tmp_path / "faults"), "MUSTER_FLIP": 1000}
        return ["env", *(f"{k}={v}" for k, v in faults.items())] if name == "bad" else []

    with Cluster(tmp_path / "cluster", launcher=launcher) as cluster:
        cluster.add_workers("bad", "good")
        saves = ("checkpoint.every=5 steps", "checkpoint.keep=9", "checkpoint.last=true")
        job = cluster.submit(
            tiny.file, ANYWHERE, *saves, "resources.ranks=2", "parallel.shard=vocabulary"
        )
        assert cluster.finish(job)["restarts"] == 0
        cluster.add_workers("other", slots=2)

        replays = [cluster.jobctl("verify", job, "--to", to, check=False) for to in (5, 10, 15, 20)]
        assert sorted(replay.returncode for replay in replays) == [0, 0, 0, 100]
        [wrong] = [replay for replay in replays if replay.returncode]
        assert "the hashes differ" in wrong.stderr
        assert "on bad, good, and now" in wrong.stderr
        assert " on other; " in wrong.stderr
        found = cluster.status(int(wrong.stdout))["replay"]
        assert found["found"] != found["expected"]

        elsewhere = ("--set", "resources.ranks=1", "--set", "parallel.shard=none")
        again = cluster.jobctl("verify", job, "--to", found["to_step"], *elsewhere, check=False)
        assert cluster.status(int(again.stdout))["replay"] == found
        assert cluster.jobctl("verify", job, "--from", 0, check=False).returncode == 100

        agreed = int(next(replay.stdout for replay in replays if not replay.returncode))
        assert len(cluster.events(job, "verified")) == 6
        assert "1 job" in cluster.jobctl("backup", tmp_path / "backup").stderr
        usual = cluster.submit(tiny.file)
        for words, cause in (
            (("verify", job, "--to", 7), "has 5, 10, 15, 20"),
            (("verify", job, "--from", 20), "before 20"),
            (("verify", job, "--set", "train.seed=1"), "only keys under resources"),
            (("verify", usual), "train.reproducible: anywhere"),
            (("export", agreed, tmp_path / "nothing"), f"use job {job}"),
            (("scores", agreed), f"use job {job}"),
            (("extend", agreed, "--set", "train.steps=30"), f"use job {job}"),
        ):
            assert cause in cluster.jobctl(*words, check=False).stderr
