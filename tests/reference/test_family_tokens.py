"""Each family's tokenizer gives Transformers' ids, and what Muster lacks is refused."""

import json
import random

import pytest
import regex
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from support import llama, tokenizers
from support.families import FAMILIES, write_model
from support.needs import hub_file
from support.programs import run, write_lines
from support.reference import probe
from support.texts import AWKWARD, shared_texts

KINDS = [
    name
    for name, family in FAMILIES.items()
    if family.tokenizer and name not in ("gemma3", "qwen3")
]
TAGS = {"marian": ">>deu<< ", "madlad": "<2de> "}


def awkward_texts():
    draw = random.Random(1)
    # Marks stay with their own letters, since Transformers loses some that follow another.
    parts = [
        each
        for each in regex.findall(r"\X", "".join(AWKWARD).replace("x", ""))
        if "\u200d" not in each
    ]
    parts += [*llama.sentences(20, most=2), "<s>", " <mask> ", "'s", "12345", "\n\n", "  "]
    noise = ["".join(draw.choices(parts, k=draw.randint(1, 30))) for _ in range(1000)]
    return [*AWKWARD, *noise, "eng_Latn and en_XX, __de__ >>rus<< <2ru> <|im_end|><think>"]


def examples_of(model, texts, scratch, languages=()):
    write_lines(scratch / "texts.jsonl", [{"source": text, "target": text} for text in texts])
    data = {"train": "texts.jsonl", "validation": 0, "chat_format": "none"}
    data.update(max_source_tokens=16384, max_target_tokens=16384)
    data.update(zip(("source_language", "target_language"), languages, strict=False))
    tokenizers.write_json(
        scratch / "job.yaml", {"model": {"from": str(model), "init": "random"}, "data": data}
    )
    return probe("examples", scratch / "job.yaml")


def assert_same_ids(model, texts, scratch, languages=(), tag="", prompted=False):
    # A prompt loses the spaces at its end, and an empty one gets a token.
    texts = [text.rstrip(" ") for text in texts if text.rstrip(" ")] if prompted else texts
    texts = [text for text in texts if not (tag and text.startswith(tag[:2]))]
    tokenizer = AutoTokenizer.from_pretrained(model)
    # Transformers repeats a first or last token that a text brings, and Muster doesn't.
    bare = tokenizer(texts, add_special_tokens=False).input_ids
    texts = [
        text
        for text, ids in zip(texts, bare, strict=True)
        if ids[:1] != [tokenizer.bos_token_id] and ids[-1:] != [tokenizer.eos_token_id]
    ]
    ours = examples_of(model, texts, scratch, languages)
    if tag.startswith("<2"):
        # Transformers 5's T5Tokenizer gives unknown text the id 2, which in MADLAD ends a text.
        tokenizer = PreTrainedTokenizerFast.from_pretrained(model)
        tokenizer.backend_tokenizer.pre_tokenizer = AutoTokenizer.from_pretrained(
            model
        ).backend_tokenizer.pre_tokenizer
    if languages and not tag:
        tokenizer.src_lang, tokenizer.tgt_lang = languages
    theirs = tokenizer([tag + text for text in texts], text_target=texts)
    decoded = tokenizer.batch_decode(
        theirs.labels, skip_special_tokens=True, clean_up_tokenization_spaces=False
    )
    expected = (
        {"source": theirs.input_ids}
        if prompted
        else {"source": theirs.input_ids, "target": theirs.labels, "decoded": decoded}
    )
    for key, values in expected.items():
        different = [
            (text, row[key], value)
            for text, row, value in zip(texts, ours, values, strict=True)
            if row[key] != value
        ]
        shortest = sorted(different, key=lambda each: len(each[0]))[:3]
        assert not different, f"the {key} of {len(different)} of {len(texts)} differs: {shortest!r}"


def assert_family_has_same_ids(name, model, texts, scratch):
    prompted = name.startswith(("gemma", "qwen"))
    assert_same_ids(model, texts, scratch, FAMILIES[name].languages, TAGS.get(name, ""), prompted)


@pytest.mark.parametrize("name", KINDS)
def test_awkward_text(name, tmp_path):
    model = write_model(name, tmp_path / "model", weights=False)
    assert_family_has_same_ids(name, model, awkward_texts(), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
def test_real_text_in_thirteen_languages(name, tmp_path):
    texts = shared_texts()
    model = write_model(name, tmp_path / "model", texts[:24000:12], 6000, weights=False)
    assert_family_has_same_ids(name, model, texts, tmp_path)


@pytest.mark.slow
def test_barts_own_tokenizer(tmp_path):
    hub_file("facebook/bart-large-cnn")
    assert_same_ids("facebook/bart-large-cnn", shared_texts() + awkward_texts(), tmp_path)


@pytest.mark.parametrize("name", ["bart", "gemma2", "mbart"])
def test_a_folder_with_no_tokenizer_json(name, tmp_path):
    model = write_model(name, tmp_path / "model", weights=False)
    (model / "tokenizer.json").unlink()
    assert_family_has_same_ids(name, model, llama.sentences(100), tmp_path)


def test_nllb_with_its_tags_last(tmp_path):
    model = write_model("nllb", tmp_path / "model", weights=False)
    tokenizers.write_tokenizer(tokenizers.nllb, model, legacy_behaviour=True)
    assert_family_has_same_ids("nllb", model, llama.sentences(20), tmp_path)


def test_a_unigram_model_that_is_not_t5s(tmp_path):
    tokenizers.write_tokenizer(tokenizers.llm_jp, tmp_path / "model")
    tokenizers.write_json(tmp_path / "model/config.json", llama.CONFIG)
    assert_same_ids(tmp_path / "model", awkward_texts(), tmp_path, prompted=True)


def change(path, **changes):
    tokenizers.write_json(path, {**json.loads(path.read_text()), **changes})


@pytest.mark.parametrize("behavior", ["Removed", "MergedWithPrevious", "MergedWithNext"])
@pytest.mark.parametrize("invert", [False, True])
def test_each_way_to_split_and_to_add_a_token(behavior, invert, tmp_path):
    model = llama.write_model(tmp_path / "model")
    file = json.loads((model / "tokenizer.json").read_text())
    split = {
        "type": "Split",
        "pattern": {"Regex": "[aeé ]"},
        "behavior": behavior,
        "invert": invert,
    }
    strip = {"type": "Strip", "strip_left": False, "strip_right": True}
    change(
        model / "tokenizer.json",
        normalizer={"type": "Sequence", "normalizers": [{"type": "NFKC"}, strip]},
        pre_tokenizer={"type": "Sequence", "pretokenizers": [split, file["pre_tokenizer"]]},
    )
    tokenizer = AutoTokenizer.from_pretrained(model)
    added = tokenizers.tokenizers.AddedToken
    tokenizer.add_tokens(
        [
            added("five", normalized=True),
            added("12345", single_word=True, rstrip=True, normalized=False),
        ]
    )
    tokenizer.save_pretrained(model)
    assert_same_ids(model, awkward_texts(), tmp_path, prompted=True)


@pytest.mark.parametrize(
    ("name", "file", "changes", "words"),
    [
        ("umt5", "tokenizer.json", {"normalizer": {"type": "Nmt"}}, '"Nmt"'),
        (
            "umt5",
            "tokenizer.json",
            {"pre_tokenizer": {"type": "UnicodeScripts"}},
            '"UnicodeScripts"',
        ),
        ("qwen2", "tokenizer.json", {"decoder": {"type": "CTC"}}, '"CTC"'),
        (
            "bart",
            "tokenizer.json",
            {"post_processor": {"type": "BertProcessing"}},
            '"BertProcessing"',
        ),
        ("m2m100", "tokenizer_config.json", {"tokenizer_class": "SMALL100Tokenizer"}, "SMALL100"),
        (
            "marian",
            "config.json",
            {"share_encoder_decoder_embeddings": False},
            "share_encoder_decoder",
        ),
        ("gemma3", "config.json", {"use_bidirectional_attention": True}, "use_bidirectional"),
        ("gemma3", "config.json", {"attn_logit_softcapping": 5}, "attn_logit_softcapping"),
        ("qwen3", "config.json", {"layer_types": ["linear_attention"] * 3}, "linear_attention"),
        ("bart", "config.json", {"activation_function": "mish"}, "mish"),
    ],
)
def test_what_muster_lacks_is_refused_by_name(name, file, changes, words, tmp_path):
    model = write_model(name, tmp_path / "model", weights=False)
    change(model / file, **changes)
    data = write_lines(tmp_path / "rows.jsonl", llama.pairs(2))
    refusal = run("muster-trainer", "inspect", data, "--model", model, check=False)
    assert (refusal.returncode, words in refusal.stderr) == (2, True), refusal.stderr
