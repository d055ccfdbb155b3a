data:
  train: train.jsonl
model:
  from: model
  init: random
train:
  batch_size: 8
  learning_rate: 0.003
  steps: 20
  warmup_steps: 2
