"""Held-out text reaches neither training nor the vocabulary."""

import json

import pytest
import torch
import yaml
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from support.programs import inspect, set_flags, train, write_lines
from support.tiny import rows

LANGUAGES = ("en", "de", "fr")


@pytest.fixture
def split(tiny):
    """The numbers of the sentences in each part."""
    for language in LANGUAGES:
        lines = [f"{language} {number}\n" for number in range(60)]
        (tiny.folder / f"news.{language}").write_text("".join(lines))

    def split(train, *overrides):
        settings = [f"data.train={json.dumps(train)}", "data.test=0.1", *overrides]
        found = inspect(tiny.file, "--rows", 999, *set_flags(settings))
        keys = ("rows", "validation_rows", "test_rows")
        return [{row["target"].split()[-1] for row in found[key]} for key in keys]

    return split


@pytest.mark.parametrize(
    "train",
    [
        ["news.en <-> news.de"],
        ["news.en -> news.de", "news.de -> news.en"],
        ["news.de -> news.en", "news.fr -> news.en"],
        ["news.en -> news.de", "news.de -> news.fr", "news.fr -> news.en"],
        ["news.en -> news.de", {"path": "news.fr -> news.de", "reverse": True}],
        ["both.jsonl"],
    ],
    ids=str,
)
def test_translations_of_a_sentence_stay_on_one_side(train, split, tiny):
    write_lines(
        tiny.folder / "both.jsonl",
        [
            {"source": f"translate to {b}: {a} {number}", "target": f"{b} {number}"}
            for number in range(60)
            for a, b in (("en", "de"), ("de", "en"))
        ],
    )
    for seed in range(3):
        trained, validated, tested = split(train, f"train.seed={seed}")
        assert (len(trained), len(validated), len(tested)) == (48, 6, 6)
        assert len(trained | validated | tested) == 60


def test_named_groups_lose_their_translations_of_held_out_sentences(split):
    pairs = [
        {"path": "news.en -> news.de", "group": "a{line}"},
        {"path": "news.de -> news.en", "group": "b{line}"},
    ]
    trained, validated, tested = split(pairs)
    assert tested
    assert not trained & (validated | tested)


def test_a_class_is_no_sentence(split, tiny):
    labels = ["a review that speaks well of it", "a review that speaks ill of it"]
    table = [{"source": f"review {i}", "target": labels[i % 2] + f" {i % 2}"} for i in range(200)]
    write_lines(tiny.folder / "classes.jsonl", table)
    assert split(["classes.jsonl"]) == [{"0", "1"}] * 3


def test_a_test_file_is_compared_with_training_on_both_sides(split, tiny):
    (tiny.folder / "test.en").write_text("en 1\nde 2\nnew\n")
    (tiny.folder / "test.de").write_text("anders\nen 2\nneu\n")
    settings = [
        "data.train=news.en -> news.de",
        "data.test=test.en -> test.de",
        "data.validation=0",
    ]
    found = inspect(tiny.file, *set_flags(settings))
    assert found["overlap"] == {"test": {"sentences": 6, "in_training": 3}}
    assert "3 of the 6 sentences in data.test also occur in training" in found["warnings"][0]


def test_trimming_is_the_same_whatever_the_test_set_and_the_export_agrees(tiny, tmp_path):
    write_lines(tiny.data, [row for row in rows(400) if (row["source"] + "a").isascii()])
    results = []
    for number, text in enumerate(["abc", "жé字a"]):
        write_lines(tiny.folder / "test.jsonl", [{"source": text, "target": text}])
        settings = ["model.trim_vocabulary=true", "data.test=test.jsonl", "generation.max_tokens=6"]
        results.append(train(tiny.file, tmp_path / f"out{number}", *settings))
    assert results[0].result["weights_sha256"] == results[1].result["weights_sha256"]
    tokenizer = AutoTokenizer.from_pretrained(results[1].model)
    assert "ж" not in tokenizer.get_vocab()
    model = AutoModelForSeq2SeqLM.from_pretrained(results[1].model)
    tokens = tokenizer(["жé字a"], return_tensors="pt")
    with torch.no_grad():
        loss = model(**tokens, labels=tokens.input_ids).loss.item()
    assert results[1].result["test"]["loss"] == pytest.approx(loss, rel=1e-5)


def test_a_weight_repeats_a_corpus(tiny, tmp_path):
    job = yaml.safe_load(tiny.file.read_text())
    write_lines(tiny.folder / "more.jsonl", rows(10, seed=1))
    corpora = [{"path": "train.jsonl", "weight": 0.5}, {"path": "more.jsonl", "weight": 3}]
    job["data"] = {"train": corpora, "validation": 0}
    job["train"] = {"epochs": 1, "batch_size": 16}
    tiny.file.write_text(yaml.safe_dump(job))
    assert [row["examples"] for row in train(tiny.file, tmp_path / "out").metrics] == [16] * 5
