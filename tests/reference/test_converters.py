"""An export has the same tokens and greedy text in Transformers 4.57, CTranslate2 and llama.cpp."""

import importlib
import inspect
import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from transformers import AutoTokenizer

from support import tokenizers
from support.families import FAMILIES, text_in_transformers, write_job
from support.needs import hub_file, unavailable
from support.programs import run, train

pytestmark = pytest.mark.slow

LENGTH = 10
VOCABULARIES = {
    "own": (),
    "trimmed": ("model.trim_vocabulary=true",),
    "swapped": ("model.swap_tokenizer.vocab_size=340",),
    "adapted": (
        "model.lora.rank=16",
        "train.learning_rate=0.003",
        "train.steps=900",
        "model.dropout=0",
    ),
    "extended": ("model.add_languages={niv_Cyrl: ru}", "data.target_language=niv_Cyrl"),
}
# The converters take for granted what every published model has.
AS_PUBLISHED = {
    "llama": {
        "hidden_size": 64,
        "head_dim": 16,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    },
    "bart": {"d_model": 40, "normalize_before": False, "spare_rows": 0},
    "mbart": {"d_model": 40, "normalize_before": True, "spare_rows": 0},
    "nllb": {"d_model": 40},
    "m2m100": {"d_model": 40, "spare_rows": 8},
    "t5": {"d_model": 32, "d_kv": 8, "num_heads": 4},
}
AS_PUBLISHED["qwen2"] = {**AS_PUBLISHED["llama"], "use_sliding_window": False}
AS_PUBLISHED["gemma2"] = {
    **AS_PUBLISHED["llama"],
    "query_pre_attn_scalar": 16,
    "sliding_window": 512,
    "attn_logit_softcapping": 50.0,
    "final_logit_softcapping": 30.0,
}
AS_PUBLISHED["gemma3"] = {
    **AS_PUBLISHED["llama"],
    "query_pre_attn_scalar": 16,
    "sliding_window": 512,
    "sliding_window_pattern": 6,
    "num_hidden_layers": 6,
    "rope_scaling": None,
}
AS_PUBLISHED["mistral"] = {**AS_PUBLISHED["llama"], "sliding_window": None}
LIKE = {
    "mbart50": "mbart",
    "qwen3": "qwen2",
    "mt5": "t5",
    "madlad": "t5",
    "byt5": "t5",
    "umt5": "t5",
    "llama with biases": "llama",
}


@pytest.fixture(scope="module")
def prefix():
    if "MUSTER_CONVERTERS" not in os.environ:
        unavailable("needs the converters that `scripts/test --all` installs")
    return Path(os.environ["MUSTER_CONVERTERS"])


def cases(*extra, without=()):
    own = [(family, "own") for family in FAMILIES if family not in without]
    return pytest.mark.parametrize(
        ("family", "vocabulary"), own + [tuple(each.split()) for each in extra]
    )


def update(file, **keys):
    tokenizers.write_json(file, {**json.loads(file.read_text()), **keys})


def export(family, vocabulary, folder, published=True, tokenizer=None):
    """Returns its folder, its tokenizer in Transformers 5, and Muster's text for each input."""
    changes = AS_PUBLISHED.get(LIKE.get(family, family), AS_PUBLISHED["nllb"]) if published else {}
    # The usual tiny T5 has only as much of a tokenizer as Transformers 5 needs.
    real_kind = {name: replace(FAMILIES[name], tokenizer=tokenizers.t5) for name in ("t5", "mt5")}
    with mock.patch.dict(FAMILIES, real_kind):
        job = write_job(family, folder, **changes)
    if family == "mistral":
        update(folder / "model/tokenizer_config.json", unk_token="</s>")
    if family == "mbart50":
        update(folder / "model/config.json", tokenizer_class="MBart50Tokenizer")
        update(folder / "model/tokenizer_config.json", bos_token="<s>")
    settings = ["train.steps=200", "data.test=0.2", f"generation.max_tokens={LENGTH}"]
    settings += ["generation.no_repeat_ngram_size=0", "generation.repetition_penalty=1"]
    if tokenizer:
        settings.append(tokenizer(folder / "model"))
    ours = train(job, folder / "out", *settings, *VOCABULARIES[vocabulary])
    texts = {row["source"]: row["prediction"] for row in ours.predictions}
    assert len(set(texts.values())) > 1
    return ours.model, AutoTokenizer.from_pretrained(ours.model), texts


def prompt_of(tokenizer, text):
    turns = [{"role": "user", "content": text}]
    return tokenizer.apply_chat_template(turns, add_generation_prompt=True).input_ids


IN_VERSION_4 = f"""
import json, sys, transformers
assert transformers.__version__.startswith("4.57")
{inspect.getsource(text_in_transformers)}
folder, *texts = sys.argv[1:]
seq2seq = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
loader = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
model = loader.from_pretrained(folder, attn_implementation="eager")
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
written = [text_in_transformers(model, tokenizer, each) for each in texts]
print(json.dumps([tokenizer(texts).input_ids, written]))
"""


@cases(
    "nllb trimmed",
    "nllb extended",
    "marian trimmed",
    "mbart50 trimmed",
    "qwen3 trimmed",
    "gemma3 trimmed",
    "llama swapped",
    "qwen3 swapped",
    "mt5 swapped",
)
def test_transformers_4(family, vocabulary, prefix, tmp_path):
    model, tokenizer, texts = export(family, vocabulary, tmp_path, published=False)
    ids, written = json.loads(run(prefix / "bin/python", "-c", IN_VERSION_4, model, *texts).stdout)
    assert ids == tokenizer(list(texts)).input_ids
    assert written == list(texts.values())


# CTranslate2 starts Marian's output from zeros, and only LoRA leaves the start token's row so.
@cases(
    "nllb trimmed",
    "nllb extended",
    "marian adapted",
    "mt5 trimmed",
    "qwen3 trimmed",
    "llama swapped",
    "mt5 swapped",
    without=["marian"],
)
def test_ctranslate2(family, vocabulary, prefix, tmp_path):
    sys.path.append(str(prefix / "packages"))
    ctranslate2 = importlib.import_module("ctranslate2")
    model, tokenizer, texts = export(family, vocabulary, tmp_path)
    folder = ctranslate2.converters.TransformersConverter(str(model)).convert(str(tmp_path / "ct2"))
    settings = json.loads((model / "generation_config.json").read_text())
    as_tokens = tokenizer.convert_ids_to_tokens
    for source, expected in texts.items():
        if "decoder_start_token_id" in settings:
            forced = [
                settings[key] for key in ["forced_bos_token_id"] if settings.get(key) is not None
            ]
            if family == "mbart":  # Its tag starts the decoder, and so is no token of the output.
                forced = [settings["decoder_start_token_id"]]
            [result] = ctranslate2.Translator(folder).translate_batch(
                [as_tokens(tokenizer(source).input_ids)],
                target_prefix=[as_tokens(forced)],
                beam_size=1,
                min_decoding_length=0,
                max_decoding_length=settings["max_new_tokens"]
                - ("forced_eos_token_id" in settings),
            )
            ids = tokenizer.convert_tokens_to_ids(result.hypotheses[0])
        else:
            [result] = ctranslate2.Generator(folder).generate_batch(
                [as_tokens(prompt_of(tokenizer, source))],
                max_length=LENGTH,
                include_prompt_in_result=False,
            )
            ids = result.sequences_ids[0]
        assert tokenizer.decode(ids, skip_special_tokens=True).strip() == expected.strip()


def with_smollms_tokenizer(model):
    """The converter takes no byte-level tokenizer but those of published models."""
    for name in ("vocab.json", "merges.txt", "generation_config.json"):
        (model / name).unlink(missing_ok=True)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hub_file("HuggingFaceTB/SmolLM2-135M-Instruct", name), model)
    update(model / "config.json", vocab_size=49152, eos_token_id=2, pad_token_id=2)
    update(model / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    return "model.init=random"


@pytest.mark.parametrize(
    ("family", "vocabulary"),
    [
        *[(family, "own") for family in ("llama", "qwen2", "qwen3", "gemma2", "gemma3")],
        *[(family, "swapped") for family in ("llama", "mistral", "qwen3", "gemma3")],
        ("gemma3", "trimmed"),
    ],
)
def test_gguf(family, vocabulary, prefix, tmp_path):
    byte_level = vocabulary == "own" and "gemma" not in family
    model, tokenizer, texts = export(
        family, vocabulary, tmp_path, tokenizer=byte_level and with_smollms_tokenizer
    )
    file = tmp_path / "model.gguf"
    converter = (prefix / "bin/python", prefix / "bin/convert_hf_to_gguf.py")
    run(
        *converter,
        model,
        "--outtype=f32",
        "--outfile",
        file,
        env={"PYTHONPATH": str(prefix / "packages")},
    )
    for source, expected in list(texts.items())[:4]:
        ids = prompt_of(tokenizer, source)
        turns = [{"role": "user", "content": source}]
        text = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        flags = ["-m", file, "--no-escape", "-p", text]
        flags += ["--override-kv", "tokenizer.ggml.add_bos_token=bool:false"]
        assert (
            json.loads(run(prefix / "bin/llama-tokenize", *flags[:5], "--no-bos", "--ids").stdout)
            == ids
        )
        flags += ["-n", LENGTH, "--temp", 0, "-no-cnv", "--no-display-prompt", "-t", 1, "-c", 256]
        flags += ["-ctk", "f32", "-ctv", "f32", "-fa", "off"]
        written = run(prefix / "bin/llama-completion", *flags).stdout
        assert written.replace("[end of text]", "").strip() == expected.strip()
