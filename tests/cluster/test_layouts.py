"""However ranks divide a model, they train, score and export what one rank does."""

import json

import pytest
import torch
from safetensors.torch import load_file

from support.layouts import SETTINGS, Jobs, assert_same_training
from support.programs import run, set_flags, train_on_ranks


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp)


@pytest.mark.slow
def test_all_three_at_once_on_eight_ranks(jobs):
    divided, alone = jobs.compare("mt5", "{shard: all, tensor: 2, pipeline: 2}", 8, *SETTINGS)
    assert divided.predictions == alone.predictions


@pytest.mark.slow_except(
    "t5-{pipeline: 2}-train.optimizer=adafactor",
    "mt5-{shard: vocabulary, tensor: 2}-train.label_smoothing=0.2",
)
@pytest.mark.parametrize(
    ("family", "layout", "settings"),
    [
        ("t5", "{shard: vocabulary, pipeline: 2}", ["train.activation_checkpointing=true"]),
        ("mistral", "{tensor: 2, pipeline: 2}", ["train.activation_checkpointing=true"]),
        ("mistral", "{shard: all}", ["train.embeddings_only_steps=5", "train.batch_size=1"]),
        ("mt5", "{shard: optimizer, tensor: 2}", ["train.optimizer=adafactor"]),
        ("t5", "{pipeline: 2}", ["train.optimizer=adafactor"]),
        ("mistral", "{shard: all, tensor: 2}", ["model.lora.rank=3"]),
        ("llama", "{shard: optimizer, pipeline: 2}", ["model.lora={rank: 1, export: adapter}"]),
        ("llama", "{shard: vocabulary, pipeline: 2}", ["model.swap_tokenizer.vocab_size=333"]),
        ("mt5", "{shard: all}", ["model.trim_vocabulary=true"]),
        ("mt5", "{shard: vocabulary, tensor: 2}", ["train.label_smoothing=0.2"]),
        ("llama", "{shard: all, pipeline: 2}", ["validation.metric=chrf", *SETTINGS]),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_other_keys_mean_the_same_in_a_layout(family, layout, settings, jobs):
    jobs.compare(family, layout, 4, *settings)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bf16", "fp16-mixed"])
def test_sixteen_bits_stay_close(precision, jobs):
    settings = (f"train.precision={precision}", "train.send_gradients=bf16")
    jobs.compare("mistral", "{shard: all, pipeline: 2}", 4, *settings, tolerance=1e-2)


@pytest.mark.slow
def test_the_best_weights_are_tested_and_both_are_exported(jobs):
    settings = (*SETTINGS, "validation.every=4 steps", "validation.keep=best")
    rising = ("data.max_examples=5", "train.learning_rate=0.01")
    divided, alone = jobs.compare("llama", "{shard: optimizer, tensor: 2}", 4, *settings, *rising)
    assert alone.result["best_step"] < 20
    assert divided.predictions == alone.predictions
    ours, theirs = (
        load_file(each.folder / "model-last/model.safetensors") for each in (divided, alone)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-2)


@pytest.mark.parametrize(
    "settings",
    [["generation.temperature=0.8", "generation.top_p=0.9"], ["data.text={source}"]],
    ids=["sampling", "documents"],
)
def test_a_job_that_only_evaluates(settings, jobs):
    settings = ("kind=evaluate", "data.test=0.3", "generation.batch_size=4", *settings)
    settings += ("generation.max_tokens=8", "train.micro_batch_tokens=40")
    alone = jobs.alone("mistral", *settings)
    divided = jobs.divided("mistral", "{shard: all, pipeline: 2}", 4, *settings)
    assert divided.result["weights_sha256"] == alone.result["weights_sha256"]
    for ours, theirs in zip(divided.predictions, alone.predictions, strict=True):
        assert ours == pytest.approx(theirs, rel=1e-5)


@pytest.mark.slow_except("mt5-{tensor: 2, pipeline: 2}-{shard: all}-adamw")
@pytest.mark.parametrize(
    ("family", "before", "after", "optimizer"),
    [
        ("mt5", "{tensor: 2, pipeline: 2}", "{shard: all}", "adamw"),
        ("llama", "{shard: all, tensor: 2}", "{pipeline: 3}", "adamw"),
        ("mt5", "{shard: optimizer, pipeline: 2}", "{tensor: 3}", "adafactor"),
    ],
)
def test_saved_on_four_ranks_it_resumes_on_three_in_another_layout(
    family, before, after, optimizer, jobs
):
    settings = (f"train.optimizer={optimizer}", "checkpoint.every=8 steps", "checkpoint.keep=1")
    first = jobs.divided(family, before, 4, *settings)
    (first.folder / "result.json").unlink()
    resumed = train_on_ranks(
        jobs.file(family), first.folder, *settings, f"parallel={after}", ranks=3
    )
    assert [row["ranks"] for row in resumed.metrics] == [4] * 16 + [3] * 4
    assert_same_training(resumed, jobs.alone(family, *settings))


def test_auto_is_picked_once_and_recorded(jobs):
    settings = ("checkpoint.every=8 steps", "parallel=auto")
    first = jobs.divided("mt5", "auto", 2, *settings)
    log = first.folder.with_name("out-0.log")
    picked = json.loads((first.folder / "job.json").read_text())["parallel"]
    assert picked.keys() == {"shard", "tensor", "pipeline", "host_optimizer"}
    assert "layouts that fit" in log.read_text()
    (first.folder / "result.json").unlink()
    again = train_on_ranks(jobs.file("mt5"), first.folder, *settings, ranks=2)
    assert "layouts that fit" not in log.read_text()
    assert again.result == first.result


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("{tensor: 2}", "needs a multiple of 2 ranks, and the launcher started 1"),
        ("fast", "parallel must be auto, or keys such as"),
        ("{auto: true, shard: all}", "picks the section's other keys"),
    ],
)
def test_a_layout_that_cannot_be_is_refused(layout, message, jobs, tmp_path):
    flags = set_flags([f"parallel={layout}"])
    result = run(
        "muster-trainer", "run", jobs.file("mt5"), "--output", tmp_path, *flags, check=False
    )
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr
