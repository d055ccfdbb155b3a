"""A tiny model of each registered model_type, and of each other kind that shares one of those.
tests/reference/test_families.py takes each through logits, gradients, generation and layouts."""

import json
from dataclasses import dataclass, field

import torch
import transformers

from support import llama, tokenizers
from support.tiny import CONFIG, TinyJob

# Two, three and four divide none of the heads, the inner features or the vocabulary.
T5 = {**CONFIG, "vocab_size": 67, "d_model": 29, "num_heads": 5, "d_ff": 47}
LLAMA = {
    "vocab_size": 401,
    "hidden_size": 70,
    "intermediate_size": 71,
    "num_attention_heads": 10,
    "num_key_value_heads": 5,
    "head_dim": 6,
    "num_hidden_layers": 3,
    "attention_dropout": 0.1,
}
GEMMA = {**LLAMA, "sliding_window": 7, "query_pre_attn_scalar": 9, "initializer_range": 0.15}
QWEN = {**LLAMA, "initializer_range": 0.15, "rope_theta": 500.0}
BART = {
    "d_model": 35,
    **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 5 for side in ("encoder", "decoder")},
    "encoder_ffn_dim": 47,
    "decoder_ffn_dim": 43,
    "max_position_embeddings": 300,
    "init_std": 0.15,
    "attention_dropout": 0.05,
    "activation_dropout": 0.15,
}
SCALED = {**BART, "scale_embedding": True}


@dataclass
class Family:
    config: dict
    tokenizer: object = None  # With none, it has the usual tiny one of its kind.
    languages: tuple = ()  # Those of its job, as its tokenizer names them.
    generation: dict = field(default_factory=dict)


def family(model_type, config, *rest, **generation):
    return Family({**config, "model_type": model_type}, *rest, generation=generation)


FAMILIES = {
    "bart": family("bart", BART, tokenizers.bart, forced_bos_token_id=0, no_repeat_ngram_size=3),
    "gemma2": family(
        "gemma2",
        {**GEMMA, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 9.0},
        tokenizers.gemma,
    ),
    "gemma3": family(
        "gemma3_text",
        {
            **GEMMA,
            "sliding_window_pattern": 3,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
        tokenizers.gemma,
    ),
    "llama": family("llama", {**LLAMA, "tie_word_embeddings": True}),
    "llama with biases": family("llama", {**LLAMA, "attention_bias": True, "mlp_bias": True}),
    "m2m100": family("m2m_100", BART, tokenizers.m2m100, ("en", "de")),
    "marian": family(
        "marian", {**SCALED, "activation_function": "swish"}, tokenizers.marian, ("eng", "deu")
    ),
    "mbart": family("mbart", SCALED, tokenizers.mbart, ("en_XX", "de_DE")),
    "mbart50": family(
        "mbart", {**SCALED, "decoder_start_token_id": 2}, tokenizers.mbart50, ("en_XX", "de_DE")
    ),
    "mistral": family("mistral", {**LLAMA, "sliding_window": 9}),
    "mt5": family("mt5", T5),
    "nllb": family(
        "m2m_100",
        {**BART, "encoder_layerdrop": 0, "decoder_layerdrop": 0},
        tokenizers.nllb,
        ("eng_Latn", "deu_Latn"),
    ),
    "qwen2": family(
        "qwen2",
        {**QWEN, "use_sliding_window": True, "sliding_window": 7, "max_window_layers": 2},
        tokenizers.qwen,
    ),
    "qwen3": family(
        "qwen3", {**QWEN, "tie_word_embeddings": True}, tokenizers.qwen, repetition_penalty=1.1
    ),
    # Its head is tied, so it needs more pieces for a sharded vocabulary to save as much.
    "t5": family("t5", {**T5, "vocab_size": 199}),
    "byt5": family(
        "t5",
        {**T5, "num_layers": 3, "num_decoder_layers": 1, "feed_forward_proj": "gated-gelu"},
        tokenizers.byt5,
    ),
    "madlad": family(
        "t5", {**T5, "pad_token_id": 1, "eos_token_id": 2}, tokenizers.madlad, ("en", "de")
    ),
    "umt5": family(
        "umt5", {**T5, "initializer_factor": 0.5, "dropout_rate": 0.02}, tokenizers.umt5
    ),
}


def load(folder, **options):
    """In Transformers, whose other ways to attend leave out Gemma 2's cap."""
    seq2seq = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
    loader = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    model, loading = loader.from_pretrained(
        folder, output_loading_info=True, attn_implementation="eager", **options
    )
    assert not loading["missing_keys"]
    assert not loading["unexpected_keys"]
    return model


def write_model(name, folder, texts=None, size=120, weights=True, spare_rows=3, **changes):
    """As Transformers saves it, with no weight left at a value that would hide a mistake."""
    family = FAMILIES[name]
    config = {**family.config, **changes}
    tokenizers.write_tokenizer(family.tokenizer, folder, texts, size)
    tokenizers.write_json(folder / "config.json", config)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    marian = config["model_type"] == "marian"
    config["vocab_size"] = len(tokenizer) + (0 if marian else spare_rows)
    config.update(pad_token_id=tokenizer.pad_token_id, eos_token_id=tokenizer.eos_token_id)
    if marian:
        config["decoder_start_token_id"] = tokenizer.pad_token_id
    settings = transformers.AutoConfig.for_model(**config)
    settings.save_pretrained(folder)
    if not weights:
        return folder
    torch.manual_seed(0)
    seq2seq = settings.is_encoder_decoder
    loader = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    model = loader.from_config(settings)
    for key, weight in model.state_dict().items():
        if "norm" in key or key.endswith("bias"):
            weight += 0.2 * torch.randn_like(weight)
    model.generation_config.update(**family.generation)
    if marian:
        model.generation_config.update(
            bad_words_ids=[[tokenizer.pad_token_id]], renormalize_logits=True
        )
    model.save_pretrained(folder)
    return folder


def write_job(name, folder, **changes):
    family = FAMILIES[name]
    if family.tokenizer is None and family.config["model_type"].endswith("t5"):
        tiny = TinyJob(folder)
        tokenizers.write_json(tiny.model / "config.json", {**family.config, **changes})
        return tiny.file
    if family.tokenizer is None:
        model = llama.write_model(folder / "model", **{**family.config, **changes})
    else:
        model = write_model(name, folder / "model", **changes)
    file = llama.write_job(folder, model, llama.pairs(), batch_size=5)
    job = json.loads(file.read_text())
    job["data"].update(zip(("source_language", "target_language"), family.languages, strict=False))
    tokenizers.write_json(file, job)
    return file


def text_in_transformers(model, tokenizer, text, **options):
    """With nothing but what the folder says, as its user would have it."""
    if model.config.is_encoder_decoder:
        ids = tokenizer(text, return_tensors="pt").input_ids
        return tokenizer.decode(model.generate(ids, **options)[0], skip_special_tokens=True)
    turns = [{"role": "user", "content": text}]
    ids = tokenizer.apply_chat_template(
        turns, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    ).input_ids
    written = model.generate(ids, **options)[0, ids.shape[1] :]
    return tokenizer.decode(written, skip_special_tokens=True).removeprefix(" ")
