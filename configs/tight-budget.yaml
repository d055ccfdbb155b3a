# Dobler and de Melo's recipe (arXiv 2408.15793): Mistral-7B, adapted to German in pure bfloat16 with
# a new tokenizer. docs/adaptation.md says what it needs, and where it differs from the paper.
# The data is FineWeb2, licensed ODC-By 1.0.
name: tight-budget
model:
  from: mistralai/Mistral-7B-v0.1
  swap_tokenizer: {vocab_size: 32768, init: focus}
data:
  train: hf://datasets/HuggingFaceFW/fineweb-2/data/deu_Latn/train/000_0000*.parquet
  validation: 0.0005
  max_target_tokens: 4096
train:
  objective: text
  steps: 7680
  batch_tokens: 1048576   # 256 × 4,096
  micro_batch_tokens: 4096
  learning_rate: 4e-5
  final_learning_rate: 2e-6
  schedule: cosine
  warmup_ratio: 0.01
  beta1: 0.9
  beta2: 0.95
  weight_decay: 0.05
  clip_norm: 1
  precision: bf16
  rounding: nearest       # As in the paper. Remove this line to let the norms train.
  send_gradients: bf16
  activation_checkpointing: true
validation:
  every: 384 steps
resources:
  ranks: 4
parallel: auto            # `jobctl plan` shows the choice, for your cards and network.
checkpoint:
  every: 30m
