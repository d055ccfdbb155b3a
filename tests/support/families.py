"""A tiny config.json for each registered model_type. tests/reference/test_families.py takes each
through logits, gradients, generation and every layout."""

from support.tiny import CONFIG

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
FAMILIES = {
    "llama": {**LLAMA, "tie_word_embeddings": True},
    "mistral": {**LLAMA, "sliding_window": 9},
    "mt5": T5,
    # Its head is tied, so it needs more pieces for a sharded vocabulary to save as much.
    "t5": {**T5, "vocab_size": 199},
}
