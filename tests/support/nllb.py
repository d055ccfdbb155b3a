"""A stand-in for facebook/nllb-200-distilled-600M: its shape and its kinds of file."""

from support import tokenizers

CONFIG = {
    "model_type": "m2m_100",
    "architectures": ["M2M100ForConditionalGeneration"],
    "vocab_size": 256206,
    "d_model": 1024,
    **{f"{side}_layers": 12 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 16 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 4096 for side in ("encoder", "decoder")},
    **{f"{side}_layerdrop": 0 for side in ("encoder", "decoder")},
    "activation_function": "relu",
    "dropout": 0.1,
    "attention_dropout": 0.1,
    "activation_dropout": 0.0,
    "max_position_embeddings": 1024,
    "scale_embedding": True,
    "decoder_start_token_id": 2,
}
LATIN = [f"{code}_Latn" for code in ("deu", "eng", "fra", "spa", "tur", "vie")]
TAGS = [*LATIN, "arb_Arab", "hin_Deva", "jpn_Jpan", "rus_Cyrl", "tha_Thai", "zho_Hans"]


def write_config_and_tokenizer(folder, data):
    """The pieces are learned from NTREX, so they cut it about as finely as NLLB's would."""
    folder.mkdir(exist_ok=True)
    files = sorted(data.glob("parallel/ntrex.*.txt"))
    lines = [line for file in files for line in file.read_text().splitlines()]
    tokenizers.nllb(folder, lines, 32000, tags=TAGS)
    tokenizers.write_json(folder / "config.json", CONFIG)
    return folder
