"""Each way of adapting a model, through a worker's death."""

import json

import peft
import pytest

from support import llama
from support.programs import write_lines
from support.tiny import write_tokenizer

SETTINGS = (
    "resources.ranks=2",
    "train.steps=160",
    "checkpoint.every=20 steps",
    "data.test=validation",
    "generation.max_tokens=8",
)
BF16 = "train.precision=bf16"
SWAP = ("model.swap_tokenizer.vocab_size=400", "train.embeddings_only_steps=10")
STORIES = {
    "text": ("live", "train.batch_tokens=120", "data.max_target_tokens=20"),
    "text, swapped, in bf16": ("checkpoint", *SWAP, BF16, "validation.keep=best"),
    "replies, swapped, with LoRA": ("live", *SWAP, "model.lora.rank=2"),
    "replies in bf16": ("live", BF16, "train.rounding=stochastic"),
    "spans": ("checkpoint", "train.objective=spans"),
    "spans in bf16": ("live", "train.objective=spans", BF16),
}


@pytest.mark.slow_except("replies, swapped, with LoRA")
@pytest.mark.parametrize("story", STORIES)
def test_same_result(story, cluster, tiny, tmp_path):
    mode, *own = STORIES[story]
    rows = llama.pairs(100) if story.startswith("replies") else llama.documents(100)
    if story.startswith("spans"):
        write_tokenizer(tiny.model, sentinels=20)
        write_lines(tiny.data, rows)
        file = tiny.file
    else:
        file = llama.write_job(tmp_path, llama.write_model(tmp_path / "model"), rows)
    settings = (*SETTINGS, *own, f"recovery.mode={mode}")
    cluster.add_workers("a", "b")
    first = cluster.submit(file, *settings)
    clean = cluster.finish(first)
    job = cluster.submit(file, *settings)
    cluster.await_checkpoint(job)
    cluster.kill(cluster.status(job)["ranks"][0]["node"])
    cluster.add_workers("c")
    status = cluster.finish(job)
    assert status["restarts"] == 1
    assert status["result"]["weights_sha256"] == clean["result"]["weights_sha256"]
    assert cluster.losses(job) == cluster.losses(first)
    assert status["result"]["test"]["loss"] == clean["result"]["test"]["loss"]


def test_checkpoints_export_and_a_later_job_answers_questions(cluster, tmp_path):
    file = llama.write_job(tmp_path, llama.write_model(tmp_path / "model"), llama.documents())
    cluster.add_workers("a")
    text = llama.documents()[0]["text"]
    for name, own in {"swapped": (*SWAP, BF16), "lora": ("model.lora.rank=2",)}.items():
        job = cluster.submit(file, "checkpoint.every=19 steps", "data.test=0.1", *own)
        cluster.finish(job)
        assert "bits per byte" in cluster.jobctl("status", job).stdout
        cluster.jobctl("export", job, tmp_path / name)
        cluster.jobctl("export", job, tmp_path / "earlier" / name, "--step", 19)
        final = llama.CausalReference(tmp_path / name)
        if name == "lora":
            earlier = llama.CausalReference(tmp_path / "model")
            earlier.model = peft.PeftModel.from_pretrained(earlier.model, tmp_path / "earlier/lora")
        else:
            earlier = llama.CausalReference(tmp_path / "earlier" / name)
        losses = [each.loss([each.document(text)]).item() for each in (earlier, final)]
        assert losses[0] == pytest.approx(losses[1], rel=0.01)

    questions = [{"question": each, "choices": ["a", "b"], "answer": "B"} for each in "xyz"]
    write_lines(tmp_path / "questions.jsonl", questions)
    evaluation = {
        "kind": "evaluate",
        "model": {"from": "job:1"},
        "data": {"test": "questions.jsonl"},
    }
    (tmp_path / "evaluate.yaml").write_text(json.dumps(evaluation))
    job = cluster.submit(tmp_path / "evaluate.yaml")
    cluster.finish(job)
    assert "accuracy_normalized" in cluster.jobctl("scores", job).stdout
    cluster.jobctl("report", 1, 2, 3, "--html", tmp_path / "report.html")
    assert "accuracy" in (tmp_path / "report.html").read_text()
