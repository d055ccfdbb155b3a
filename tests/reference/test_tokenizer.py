"""Token ids equal Transformers'."""

import json
import random
import shutil
import unicodedata

import pytest
import regex
import sentencepiece
from transformers import AutoTokenizer

from support import mt5
from support.needs import hub_file
from support.programs import write_lines
from support.reference import probe
from support.texts import AWKWARD, shared_texts

FLAN = "google/flan-t5-small"


def muster_ids(model, texts, scratch):
    write_lines(scratch / "texts.jsonl", [{"source": text, "target": ""} for text in texts])
    job = {
        "model": {"from": str(model), "init": "random"},
        "data": {"train": "texts.jsonl", "validation": 0, "max_source_tokens": 16384},
    }
    (scratch / "job.yaml").write_text(json.dumps(job))
    return probe("tokens", scratch / "job.yaml")


def assert_same_ids(model, texts, scratch):
    ours = muster_ids(model, texts, scratch)
    theirs = AutoTokenizer.from_pretrained(model)(texts).input_ids
    different = [text for text, a, b in zip(texts, ours, theirs, strict=True) if a != b]
    assert not different, f"{len(different)} of {len(texts)} differ, such as {different[:5]!r}"


@pytest.fixture(params=[FLAN, "google-t5/t5-small", "google/mt5-small", "mt5 stand-in"])
def model(request, tmp_path):
    if request.param == "mt5 stand-in":
        return mt5.write_config_and_tokenizer(tmp_path / "model")
    hub_file(request.param, always_served=request.param != "google/mt5-small")
    return request.param


@pytest.mark.slow_except("google/flan-t5-small")
def test_real_text_in_thirteen_languages(model, tmp_path):
    assert_same_ids(model, shared_texts(), tmp_path)


def test_awkward_and_random_text(model, tmp_path):
    generator = random.Random(1)
    # Marks stay with their own letters: see the test of decomposed text for what else happens.
    alphabet = regex.findall(r"\X", "".join(AWKWARD).replace("x", ""))
    alphabet = [each for each in alphabet if "\u200d" not in each]
    noise = ["".join(generator.choices(alphabet, k=generator.randint(1, 40))) for _ in range(2000)]
    assert_same_ids(model, AWKWARD + noise, tmp_path)


def test_decomposed_text_keeps_its_marks_as_in_sentencepiece(tmp_path):
    """Transformers differs: it reads a decomposed ế as ê, and leaves Hangul in pieces."""
    folder = mt5.write_config_and_tokenizer(tmp_path / "model")
    composed = "Tiếng Việt, café, 한국어, が, Ångström"
    decomposed = unicodedata.normalize("NFD", composed)
    original = sentencepiece.SentencePieceProcessor(model_file=str(folder / "spiece.model"))
    theirs = AutoTokenizer.from_pretrained(folder)
    [ours] = muster_ids(folder, [decomposed], tmp_path)
    assert ours == [*original.encode(decomposed), 1] == theirs(composed).input_ids
    assert theirs.decode(theirs(decomposed).input_ids).startswith("Tiêng Vi")


def test_a_folder_with_only_the_sentencepiece_model(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for name in ("config.json", "spiece.model", "tokenizer_config.json"):
        shutil.copy(hub_file(FLAN, name), folder)
    assert_same_ids(folder, AWKWARD, tmp_path)


def test_a_tokenizer_that_transformers_saved_with_added_tokens(tmp_path):
    (folder := tmp_path / "model").mkdir()
    shutil.copy(hub_file(FLAN), folder)
    tokenizer = AutoTokenizer.from_pretrained(FLAN)
    tokenizer.add_special_tokens(
        {"extra_special_tokens": ["<sw>"]}, replace_extra_special_tokens=False
    )
    tokenizer.add_tokens(["ŋ"])
    tokenizer.save_pretrained(folder)
    assert_same_ids(folder, [*AWKWARD, "<sw> habari", "siŋiŋ ŋ"], tmp_path)
