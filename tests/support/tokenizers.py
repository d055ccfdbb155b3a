"""A small tokenizer of each real kind, in the files that its real repository has."""

import io
import json

import sentencepiece
import tokenizers
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors

from support.llama import sentences

NLLB_LANGUAGES = ["arb_Arab", "deu_Latn", "eng_Latn", "rus_Cyrl", "zho_Hans", "zho_Hant"]
QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
T5_IDS = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}


def write_json(path, value):
    path.write_text(json.dumps(value, ensure_ascii=False))


def learn(path, texts, size, **options):
    """Returns SentencePiece's model, and writes it unless the path is None."""
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=file,
        vocab_size=size,
        hard_vocab_limit=False,
        minloglevel=2,
        num_threads=1,
        **options,
    )
    if path:
        path.write_bytes(file.getvalue())
    return sentencepiece_model_pb2.ModelProto.FromString(file.getvalue())


def pieces_of(model):
    return [(piece.piece, piece.score) for piece in model.pieces]


def merges_of(ids):
    splits = ((text[:cut], text[cut:]) for text in ids for cut in range(1, len(text)))
    return [pair for pair in splits if pair[0] in ids and pair[1] in ids]


def as_sentencepiece(tokenizer, model):
    """The steps that Transformers' converters give."""
    tokenizer.normalizer = normalizers.Sequence(
        [
            normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap),
            normalizers.Replace(Regex(" {2,}"), " "),
        ]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()


def save(folder, tokenizer, specials, around, **config):
    tokenizer.add_special_tokens(specials)
    named = [(each, tokenizer.token_to_id(each)) for each in around.split() if each != "$A"]
    tokenizer.post_processor = processors.TemplateProcessing(single=around, special_tokens=named)
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", config)


def fairseq_pieces(model):
    return [(text, 0.0) for text in ("<s>", "<pad>", "</s>", "<unk>")] + pieces_of(model)[3:]


def nllb(folder, texts, size, tags=NLLB_LANGUAGES, **config):
    model = learn(folder / "sentencepiece.bpe.model", texts, size, model_type="bpe")
    ids = {text: id for id, (text, _) in enumerate(fairseq_pieces(model))}
    tokenizer = tokenizers.Tokenizer(
        models.BPE(ids, merges_of(ids), unk_token="<unk>", fuse_unk=True)
    )
    as_sentencepiece(tokenizer, model)
    mask = tokenizers.AddedToken("<mask>", lstrip=True, normalized=True, special=True)
    specials = ["<s>", "<pad>", "</s>", "<unk>", *tags, mask]
    config.update(tokenizer_class="NllbTokenizer", additional_special_tokens=tags)
    save(folder, tokenizer, specials, "$A </s> <unk>", **config)


def m2m100(folder, texts, size):
    model = learn(folder / "sentencepiece.bpe.model", texts, size, model_type="bpe")
    # Its ids are in another order than SentencePiece's, and a few pieces have none.
    pieces = [text for text, _ in fairseq_pieces(model)]
    pieces = pieces[:4] + sorted(pieces[4:40] + pieces[42:])
    write_json(folder / "vocab.json", {text: id for id, text in enumerate(pieces)})
    from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

    tags = [f"__{code}__" for code in FAIRSEQ_LANGUAGE_CODES["m2m100"]]
    config = {"tokenizer_class": "M2M100Tokenizer", "additional_special_tokens": tags}
    write_json(folder / "tokenizer_config.json", config)


def mbart50(folder, texts, size):
    learn(folder / "sentencepiece.bpe.model", texts, size)
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "MBart50Tokenizer"})


def mbart(folder, texts, size):
    from transformers.models.mbart.tokenization_mbart import FAIRSEQ_LANGUAGE_CODES

    model = learn(folder / "sentencepiece.bpe.model", texts, size)
    pieces = fairseq_pieces(model) + [(text, 0.0) for text in [*FAIRSEQ_LANGUAGE_CODES, "<mask>"]]
    tokenizer = tokenizers.Tokenizer(models.Unigram(pieces, 3))
    as_sentencepiece(tokenizer, model)
    specials = ["<s>", "<pad>", "</s>", "<unk>", *FAIRSEQ_LANGUAGE_CODES, "<mask>"]
    save(folder, tokenizer, specials, "$A </s> en_XX")
    (folder / "tokenizer_config.json").unlink()


def marian(folder, texts, size, tags=(">>deu<<", ">>rus<<")):
    source = learn(folder / "source.spm", texts, size)
    target = learn(folder / "target.spm", [*texts[::2], *(text[::-1] for text in texts)], size)
    own = {text for model in (source, target) for text, _ in pieces_of(model)[3:]}
    pieces = ["</s>", "<unk>", *sorted(own), *tags, "<pad>"]
    write_json(folder / "vocab.json", {text: id for id, text in enumerate(pieces)})
    write_json(folder / "tokenizer_config.json", {"source_lang": "eng", "target_lang": "mul"})


def byte_level(texts, size, specials):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, size + 256, special_tokens=specials, show_progress=False)
    return tokenizers.Tokenizer.from_str(tokenizer.to_str())


def bart(folder, texts, size):
    tokenizer = byte_level(texts, size, ["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.save(str(folder / "tokenizer.json"))
    tokenizer.model.save(str(folder))


def qwen(folder, texts, size):
    tokenizer = byte_level(texts, size, [])
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(QWEN_WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(["<think>", "</think>"])
    save(folder, tokenizer, [], "$A", tokenizer_class="Qwen2Tokenizer", eos_token="<|im_end|>")
    tokenizer.model.save(str(folder))


def gemma(folder, texts, size):
    turns = ["<start_of_turn>", "<end_of_turn>"]
    names = {f"{name}_piece": f"<{name}>" for name in ("pad", "eos", "bos", "unk")}
    model = learn(
        folder / "tokenizer.model",
        texts,
        size + 256,
        **{**T5_IDS, "bos_id": 2, "unk_id": 3, **names},
        model_type="bpe",
        byte_fallback=True,
        add_dummy_prefix=False,
        split_digits=True,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        user_defined_symbols=["<mask>", *turns, "\n", "\n\n"],
    )
    ids = {text: id for id, (text, _) in enumerate(pieces_of(model))}
    merges = [pair for pair in merges_of(ids) if not pair[0].startswith("<")]
    tokenizer = tokenizers.Tokenizer(
        models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.add_tokens([tokenizers.AddedToken(text, normalized=False) for text in ("\n", "\n\n")])
    specials = [*names.values(), "<mask>", *turns]
    save(
        folder,
        tokenizer,
        specials,
        "<bos> $A",
        tokenizer_class="GemmaTokenizer",
        add_bos_token=True,
    )


def byt5(folder, _texts, _size):
    write_json(
        folder / "tokenizer_config.json", {"tokenizer_class": "ByT5Tokenizer", "extra_ids": 125}
    )


def t5(folder, texts, size, **options):
    model = learn(folder / "spiece.model", texts, size, **{**T5_IDS, **options})
    unknown = options.get("unk_id", 2)
    tokenizer = tokenizers.Tokenizer(
        models.Unigram(pieces_of(model), unknown, options.get("byte_fallback", False))
    )
    as_sentencepiece(tokenizer, model)
    if options.get("byte_fallback"):
        steps = [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
        tokenizer.decoder = decoders.Sequence(steps)
    names = {
        "eos_token": "</s>",
        "unk_token": "<unk>",
        "pad_token": options.get("pad_piece", "<pad>"),
    }
    save(
        folder,
        tokenizer,
        list(names.values()),
        "$A </s>",
        tokenizer_class="T5Tokenizer",
        extra_ids=0,
        **names,
    )


def umt5(folder, texts, size):
    t5(folder, texts, size + 256, byte_fallback=True)


def madlad(folder, texts, size):
    ids = {"unk_id": 0, "pad_id": 1, "eos_id": 2, "pad_piece": "<s>"}
    t5(folder, texts, size, **ids, user_defined_symbols=["<2de>", "<2ru>", "<2zh>", "<2zh_Hant>"])


def llm_jp(folder, texts, size):
    """A unigram model that keeps spaces, and has neither T5's normaliser nor its pre-tokenizer."""
    options = {"byte_fallback": True, "normalization_rule_name": "identity"}
    tokenizer = tokenizers.Tokenizer(
        models.Unigram(pieces_of(learn(None, texts, size + 256, **options)), 0, True)
    )
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Replace(Regex("(?<!\\n)^"), "▁"), normalizers.Replace(Regex(" "), "▁")]
    )
    names = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    save(
        folder,
        tokenizer,
        list(names.values()),
        "<s> $A",
        tokenizer_class="PreTrainedTokenizerFast",
        **names,
    )


def write_tokenizer(kind, folder, texts=None, size=120, **options):
    """With no texts, it knows the made-up language of `sentences`, and that backwards."""
    folder.mkdir(parents=True, exist_ok=True)
    own = sentences(300)
    kind(folder, texts or [*own, *(text[::-1] for text in own[:100])], size, **options)
