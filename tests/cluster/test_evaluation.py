"""Validation, early stopping, predictions and scores, also through failures."""

import hashlib
import json

import pytest
import sacrebleu
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.programs import read_lines, run, train, write_lines
from support.tiny import rows


@pytest.fixture
def overfitting(tiny):
    """Three examples are soon learned by heart, so the validation loss is lowest early on."""
    write_lines(tiny.data, rows(3))
    held_out = [
        {**row, "language": "ab"[i % 2], "task": "spell"} for i, row in enumerate(rows(12, seed=1))
    ]
    write_lines(tiny.folder / "held-out.jsonl", held_out)
    return (
        "data.validation=held-out.jsonl",
        "data.test=validation",
        "data.max_target_tokens=8",
        "train.schedule=constant",
        "train.steps=300",
        "validation.every=3 steps",
        "generation.batch_size=5",
    )


def weights_of(folder):
    return hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()


def assert_tensorboard_shows(folder, metrics):
    events = EventAccumulator(str(folder)).Reload()
    for tag in ("loss", "learning_rate", "grad_norm", "tokens_per_second", "validation_loss"):
        expected = {row["step"]: row[tag] for row in metrics if tag in row}
        assert {each.step: each.value for each in events.Scalars(tag)} == pytest.approx(expected)


def test_stops_early_keeps_the_best_and_scores_it(overfitting, cluster, tiny, tmp_path):
    cluster.add_workers("a")
    job = cluster.submit(tiny.file, *overfitting, "validation.patience=4", "name=<b>|x")
    status = cluster.finish(job)
    result, metrics = status["result"], cluster.json("metrics", job)
    losses = {row["step"]: row["validation_loss"] for row in metrics if "validation_loss" in row}
    best = min(losses, key=losses.get)
    assert list(losses) == list(range(3, best + 13, 3))
    assert (result["step"], result["last_step"]) == (best, best + 12)
    assert result["validation_loss"] == losses[best] == pytest.approx(result["test"]["loss"])
    assert status["reason"].startswith("stopped early")
    for row in metrics:
        assert row["peak_memory_bytes"] > 10**7
        assert row["data_seconds"] + row["compute_seconds"] + row[
            "communication_seconds"
        ] == pytest.approx(row["step_seconds"])

    kept, last = tmp_path / "kept", tmp_path / "last"
    assert f"the best weights, of step {best}" in cluster.jobctl("export", job, kept).stderr
    assert "the last weights" in cluster.jobctl("export", job, last, "--last").stderr
    shorter = train(
        tiny.file,
        tmp_path / "shorter",
        *overfitting,
        f"train.steps={best}",
        env={"OMP_NUM_THREADS": "1"},
    )
    assert (
        weights_of(kept)
        == result["weights_sha256"]
        == weights_of(shorter.model)
        != weights_of(last)
    )
    assert not (last / "scores.json").exists()
    assert_tensorboard_shows(kept, metrics)
    assert_tensorboard_shows(shorter.folder / "tensorboard", shorter.metrics)
    cluster.jobctl("metrics", job, "--tensorboard", tmp_path / "board")
    assert_tensorboard_shows(tmp_path / "board", metrics)

    predictions = read_lines(kept / "predictions.jsonl")
    assert predictions == read_lines(shorter.folder / "predictions.jsonl")
    # Whole, though the model saw only their first tokens.
    assert [row["reference"] for row in predictions] == [row["target"] for row in rows(12, seed=1)]
    scores = cluster.json("scores", job)
    assert scores == json.loads((kept / "scores.json").read_text())
    for group, chosen in [
        (scores, predictions),
        (scores["by_task"]["spell"], predictions),
        (scores["by_language"]["b"], predictions[1::2]),
    ]:
        theirs = sacrebleu.corpus_chrf(
            [row["prediction"] for row in chosen], [[row["reference"] for row in chosen]]
        )
        assert group["chrf"] == pytest.approx(theirs.score)

    card = (kept / "README.md").read_text()
    assert yaml.safe_load(card.split("---")[1])["library_name"] == "transformers"
    assert json.loads(card.split("```json")[1].split("```")[0]) == status["spec"]
    platform = status["platforms"][0]
    for fact in (
        status["inputs"]["train"][0]["sha256"],
        platform["build"],
        "language b",
        r"# \<b\>\|x",
    ):
        assert fact in card


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["live", "checkpoint"])
def test_the_best_weights_outlive_the_ranks_that_saw_them(
    mode, overfitting, cluster, tiny, tmp_path
):
    # Validating at every step puts the kills in validations as often as not.
    settings = (
        *overfitting,
        "validation.every=1 step",
        "validation.keep=best",
        "checkpoint.every=0.2s",
        "resources.ranks=2",
        "train.steps=500",
    )
    cluster.add_workers("a", "b")
    clean = cluster.submit(tiny.file, *settings)
    expected = cluster.finish(clean)["result"]
    assert expected["best_step"] < 100
    job = cluster.submit(tiny.file, *settings, f"recovery.mode={mode}")
    for step, victim, newcomer in [(100, "a", "c"), (250, "b", "d")]:
        cluster.await_checkpoint(job, step)
        cluster.kill(victim)
        cluster.jobctl("export", job, tmp_path / victim, "--best")
        assert weights_of(tmp_path / victim) == expected["weights_sha256"]
        cluster.add_workers(newcomer)
    status = cluster.finish(job)
    assert (status["result"], status["restarts"]) == (expected, 2)
    first, second = (
        [row["validation_loss"] for row in cluster.json("metrics", each)] for each in (clean, job)
    )
    assert first == second


@pytest.mark.slow_except("evaluate-2")
@pytest.mark.parametrize(
    ("kind", "ranks"),
    [
        ("evaluate", "2"),
        ("train", "2"),
        ("generate", "{min: 1, max: 2}"),
        ("evaluate", "1"),
        ("train", "1"),
    ],
)
def test_generation_survives_the_loss_of_a_worker(kind, ranks, cluster, tiny, tmp_path):
    write_lines(tiny.folder / "test.jsonl", rows(3000, seed=1))
    settings = (
        f"kind={kind}",
        "data.test=test.jsonl",
        f"resources.ranks={ranks}",
        "checkpoint.every=0.3s",
        "generation.temperature=1",
        "generation.max_tokens=20",
        "generation.batch_size=3",
    )
    cluster.add_workers(*"ab"[: 1 if ranks == "1" else 2])
    clean = cluster.submit(tiny.file, *settings)
    expected = cluster.finish(clean)["result"]
    job = cluster.submit(tiny.file, *settings)

    def generated(status):
        return (
            int(status["reason"].split()[1]) if status["reason"].startswith("generating: ") else 0
        )

    cluster.await_status(job, lambda status: generated(status) >= 150, "it is well under way")
    cluster.kill("a")
    cluster.add_workers("c")
    cluster.await_status(job, lambda status: status["restarts"] == 1, "the loss is noticed")
    assert generated(cluster.await_status(job, generated, "it goes on")) >= 50
    assert cluster.finish(job)["result"] == expected
    for each in (clean, job):
        cluster.jobctl("export", each, tmp_path / str(each))
    first, second = (read_lines(tmp_path / f"{each}/predictions.jsonl") for each in (clean, job))
    assert first == second
    assert len({row["prediction"] for row in first}) > 2000


def test_predictions_do_not_depend_on_the_number_of_ranks(tiny, tmp_path):
    settings = (
        "kind=evaluate",
        "generation.beams=3",
        "generation.max_tokens=6",
        "generation.batch_size=8",
    )
    alone, shared = (
        train(
            tiny.file, tmp_path / str(ranks), *settings, ranks=ranks, env={"OMP_NUM_THREADS": "1"}
        )
        for ranks in (1, 3)
    )
    assert (alone.result, alone.predictions) == (shared.result, shared.predictions)
    assert alone.result["test"]["examples"] == 100
    assert not alone.model.exists()


def test_a_job_waits_for_the_model_of_an_earlier_one(overfitting, cluster, tiny, tmp_path):
    def after(source, *more):
        return cluster.submit(
            tiny.file, *overfitting, f"model.from=job:{source}", "model.init=pretrained", *more
        )

    first = cluster.submit(tiny.file, *overfitting, "train.steps=90")
    best, kept = after(f"{first}@best", "kind=evaluate"), after(first, "kind=evaluate")
    second = after(first, "train.steps=1")
    third = after(second, "train.steps=1")
    assert cluster.status(third)["reason"] == f"waiting for the model of job {second}"
    cluster.add_workers("a")
    result = cluster.finish(first)["result"]
    assert (
        cluster.finish(best)["result"]["weights_sha256"]
        == result["best_weights_sha256"]
        != result["weights_sha256"]
    )
    assert cluster.finish(kept)["result"]["test"] == result["test"]
    assert [each["job"] for each in cluster.finish(third)["inputs"]["ancestors"]] == [second, first]
    cluster.jobctl("delete", first)
    cluster.jobctl("export", third, tmp_path / "third")
    assert result["weights_sha256"] in (tmp_path / "third/README.md").read_text()
    assert (
        run(
            "muster-trainer", "generate", "--model", tmp_path / "third", input="abc\nde\n"
        ).stdout.count("\n")
        == 2
    )

    def exit_code(source):
        return cluster.jobctl(
            "submit", tiny.file, "--set", f"model.from={source}", check=False
        ).returncode

    assert [exit_code(source) for source in ("job:99", f"job:{best}", "job:1@worst")] == [102, 2, 2]
