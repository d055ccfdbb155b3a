"""BPE gives Transformers' ids, and Muster learns the pieces that SentencePiece does."""

import json
import random

import pytest
import sentencepiece
import tokenizers
from transformers import AutoTokenizer

from support import llama
from support.needs import hub_file, shared_data
from support.programs import train
from support.reference import probe
from support.texts import AWKWARD, shared_texts

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PAPER = {
    "model_type": "bpe",
    "byte_fallback": True,
    "split_digits": True,
    "character_coverage": 0.9995,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "minloglevel": 2,
}


def assert_same_ids(model, texts, scratch):
    draw = random.Random(1)
    parts = [*"".join(AWKWARD).replace("x", ""), "<s>", "</s>", "'s", "'LL", "12345", "\n\n", "  "]
    noise = ["".join(draw.choices(parts, k=draw.randint(1, 30))) for _ in range(1500)]
    # White space alone is no document.
    texts = [text for text in [*texts, *AWKWARD, *noise] if text.strip(" \t\r\n")]
    job = llama.write_job(scratch, model, [{"text": text} for text in texts], batch_size=10**6)
    settings = ("model.init=random", "data.validation=0", "data.max_target_tokens=16384")
    settings += ("train.steps=1",)
    [order] = probe("plan", job, overrides=settings)["steps"]
    ours = dict(zip(order, probe("batches", job, overrides=settings)[0], strict=True))
    tokenizer = AutoTokenizer.from_pretrained(model)
    end = [tokenizer.eos_token_id]
    start = tokenizer("").input_ids

    def framed(ids):
        """A text that brings its own first or last token doesn't get it twice."""
        own = ids[len(start) :]
        own = own[:-1] if own[-1:] == end else own
        return (start or end) + (own[1:] if start and own[:1] == start else own) + end

    different = [
        text
        for place, (text, ids) in enumerate(zip(texts, tokenizer(texts).input_ids, strict=True))
        if ours[place][0] + ours[place][1] != framed(ids)
    ]
    assert not different, f"{len(different)} of {len(texts)} differ, such as {different[:5]!r}"


@pytest.mark.slow
def test_smollm2_on_thirteen_languages(tmp_path):
    hub_file(llama.SMOL)
    assert_same_ids(llama.SMOL, shared_texts(), tmp_path)


def test_llama3s_rules(tmp_path):
    file = llama.write_model(tmp_path / "model") / "tokenizer.json"
    tokenizer = tokenizers.Tokenizer.from_file(str(file))
    steps = tokenizers.pre_tokenizers
    tokenizer.pre_tokenizer = steps.Sequence(
        [
            steps.Split(tokenizers.Regex(LLAMA3_WORDS), "isolated"),
            steps.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.model.ignore_merges = True
    tokenizer.save(str(file))
    assert_same_ids(file.parent, llama.sentences(100), tmp_path)


@pytest.mark.parametrize("form", ["tokenizer.model", "tokenizer.json"])
@pytest.mark.parametrize("legacy", [True, False])
def test_llama2s_rules(legacy, form, tmp_path):
    (model := tmp_path / "model").mkdir()
    texts = llama.sentences(500)
    with (model / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts), model_writer=file, vocab_size=400, **PAPER
        )
    (model / "config.json").write_text(json.dumps(llama.CONFIG))
    settings = {"tokenizer_class": "LlamaTokenizer", "legacy": legacy, "add_bos_token": True}
    (model / "tokenizer_config.json").write_text(json.dumps(settings))
    if form == "tokenizer.json":
        AutoTokenizer.from_pretrained(model).save_pretrained(model)
        (model / "tokenizer.model").unlink(missing_ok=True)
    assert_same_ids(model, texts, tmp_path)


@pytest.mark.parametrize("language", ["deu", "arb"])
def test_a_learned_tokenizer_is_sentencepieces(language, tmp_path):
    texts = (shared_data() / f"parallel/ntrex.{language}.txt").read_text().splitlines()
    model = llama.write_model(tmp_path / "model", specials=("<unk>",))
    job = llama.write_job(tmp_path, model, [{"text": text} for text in texts], steps=1)
    swap = ("model.swap_tokenizer.vocab_size=3000", "model.swap_tokenizer.init=mean")
    exported = train(job, tmp_path / "out", *swap, "data.validation=0").model
    ours = AutoTokenizer.from_pretrained(exported)
    with (tmp_path / "peer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts), model_writer=file, vocab_size=3000, **PAPER
        )
    theirs = sentencepiece.SentencePieceProcessor(str(tmp_path / "peer.model"))
    shared = len(set(ours.get_vocab()) & set(map(theirs.id_to_piece, range(3000))))
    lengths = [sum(len(each.encode(text)) for text in texts) for each in (ours, theirs)]
    print(f"{shared} of 3000 pieces are shared; the text takes {lengths} tokens")
    assert len(ours) == 3000
    # SentencePiece may break a tie another way. Ours also counts each text's <s>.
    assert shared >= 2990
    assert lengths[0] - len(texts) == pytest.approx(lengths[1], rel=0.001)
    assert_same_ids(exported, texts, tmp_path)
