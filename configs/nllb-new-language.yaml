# NLLB-600M learns a language that it has no tag for: here Nivkh, from Russian. Put your own codes
# and files in their place. docs/translation.md explains the keys. It has been run only with random
# weights, so its rate and length are a usual starting point, and not a result.
# NLLB's weights are licensed CC-BY-NC 4.0, and so are models tuned from them.
name: nllb-new-language
model:
  from: facebook/nllb-200-distilled-600M
  add_languages: {niv_Cyrl: rus_Cyrl}   # Start from a related language with the same script.
  add_characters: true
data:
  train: train.rus -> train.niv         # Line N of one translates line N of the other.
  validation: 0.02
  test: 0.02
  source_language: rus_Cyrl
  target_language: niv_Cyrl
  max_source_tokens: 200
  max_target_tokens: 200
  too_long: drop
train:
  steps: 5000
  batch_size: 64
  micro_batch_tokens: 1024              # With this, the whole model fits one 12 GB card.
  learning_rate: 2e-4
  warmup_steps: 500
validation:
  every: 250 steps
  keep: best
generation:
  beams: 4
  batch_size: 8
resources:
  ranks: 4                              # One is enough, and takes longer.
checkpoint:
  every: 30m
