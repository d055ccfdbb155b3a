# mT5-small on M2Lingual's 173,672 rows. scripts/study runs it; docs/study.md explains it.
# The data is licensed CC BY-NC-SA 4.0.
name: m2lingual-full
model:
  from: google/mt5-small
data:
  train: hf://datasets/ServiceNow-AI/M2Lingual/**/full_data.parquet
  validation: 0.1
  test: validation
  bad_rows: skip
  max_source_tokens: 512
  max_target_tokens: 128
train:
  epochs: 3
  batch_size: 16
  learning_rate: 5e-5
  schedule: linear
  warmup_steps: 0
  seed: 42
  send_gradients: int8    # With exact sums, 10 Gbit/s makes four P100s no faster than one.
generation:
  beams: 4
resources:
  ranks: 4
