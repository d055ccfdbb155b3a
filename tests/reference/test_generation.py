"""Generated text against Transformers' `generate`."""

import collections
import json

import pytest
import torch

from support.needs import hub_file, shared_data
from support.programs import read_lines, run, train, write_lines
from support.reference import Reference
from support.tiny import rows

FLAN = "google/flan-t5-small"


def assert_same_text(ours, reference, max_tokens, **settings):
    inputs = reference.tokenizer(
        [row["source"] for row in ours.predictions], padding=True, return_tensors="pt"
    )
    ids = reference.model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False, **settings)
    theirs = reference.tokenizer.batch_decode(
        ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
    )
    assert len(set(theirs)) > len(theirs) / 2
    assert [row["prediction"] for row in ours.predictions] == theirs


@pytest.mark.slow
@pytest.mark.parametrize(("model", "beams"), [(FLAN, 1), (FLAN, 4), ("google-t5/t5-small", 4)])
def test_pretrained_models_write_what_transformers_writes(model, beams, tmp_path):
    hub_file(model)
    news = (shared_data() / "parallel/ntrex.eng.txt").read_text().split("\n")
    questions = read_lines(shared_data() / "instruct/mgsm_8lang.jsonl")[::200]
    examples = [
        {"source": f"translate English to German: {line}", "target": line} for line in news[:16]
    ]
    examples += [{"source": row["prompt"], "target": row["response"]} for row in questions]
    write_lines(tmp_path / "test.jsonl", examples)
    job = {
        "kind": "evaluate",
        "model": {"from": model},
        "data": {"test": "test.jsonl"},
        "generation": {"beams": beams, "max_tokens": 32, "batch_size": 10},
    }
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    ours = train(tmp_path / "job.yaml", tmp_path / "out")
    reference = Reference(model, examples)
    assert_same_text(ours, reference, 32, num_beams=beams)
    assert ours.result["test"]["loss"] == pytest.approx(
        reference.loss(range(len(examples))), rel=1e-5
    )
    by_hand = run(
        "muster-trainer",
        "generate",
        "--model",
        model,
        "--beams",
        beams,
        "--max-tokens",
        32,
        examples[0]["source"],
    )
    assert by_hand.stdout == ours.predictions[0]["prediction"] + "\n"


@pytest.fixture
def unsure(tiny, tmp_path):
    """A model that has half learned its task, so its beams are close and end at all lengths."""
    write_lines(tiny.data, rows(2000))
    model = train(tiny.file, tmp_path / "trained", "train.steps=300").model
    settings = [
        "kind=generate",
        f"model.from={model}",
        "model.init=pretrained",
        "data.test=test.jsonl",
    ]
    return Reference(model, []), lambda name, *more: train(
        tiny.file, tmp_path / name, *settings, *more
    )


def test_beams_and_length_penalties(unsure, tiny):
    reference, generate = unsure
    write_lines(tiny.folder / "test.jsonl", rows(100, seed=1))
    for beams, penalty in [(2, 1.0), (4, 0.0), (4, 2.0), (7, 0.6)]:
        ours = generate(
            f"{beams} {penalty}",
            f"generation.beams={beams}",
            f"generation.length_penalty={penalty}",
            "generation.max_tokens=12",
        )
        assert_same_text(ours, reference, 12, num_beams=beams, length_penalty=penalty)


@pytest.mark.parametrize("limit", [{"top_k": 0}, {"top_k": 5}, {"top_k": 0, "top_p": 0.6}], ids=str)
def test_samples_follow_the_distribution_that_transformers_samples(limit, unsure, tiny):
    reference, generate = unsure
    draws = 4000
    write_lines(tiny.folder / "test.jsonl", [{"prompt": "muster"}] * draws)
    settings = [
        "generation.temperature=3",
        "generation.max_tokens=1",
        *(f"generation.{key}={value}" for key, value in limit.items()),
    ]
    ours = generate("first", *settings).predictions
    assert generate("again", *settings, "generation.batch_size=7").predictions == ours
    assert generate("other", *settings, "train.seed=1").predictions != ours

    inputs = reference.tokenizer("muster", return_tensors="pt")
    output = reference.model.generate(
        **inputs,
        max_new_tokens=1,
        do_sample=True,
        temperature=3.0,
        **limit,
        output_scores=True,
        return_dict_in_generate=True,
    )
    expected = collections.Counter()
    for token, share in enumerate(torch.softmax(output.scores[0][0], 0).tolist()):
        expected[reference.tokenizer.decode([token], skip_special_tokens=True)] += share
    seen = collections.Counter(row["prediction"] for row in ours)
    for text in {*expected, *seen}:
        assert abs(seen[text] - draws * expected[text]) <= 5 * (draws * expected[text]) ** 0.5, text
