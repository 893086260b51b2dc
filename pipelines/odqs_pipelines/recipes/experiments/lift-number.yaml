# `lift`, for AR-Bench's number game. The secrets of training and test are in different splits.
run:
  recipe: guess-number
  student.model: HuggingFaceTB/SmolLM2-135M-Instruct
  tasks.limit: 80
  splits: {train: 0.5, test: 0.5}
  dialogue.turns: 3
  ask: {max_tokens: 10, resamples: 0, system: Guess.}
  attempt.max_tokens: 8
  pairs.rule: best_vs_worst
  train:
    batch_size: 4
    epochs: 1
    sft: {learning_rate: 1.0e-3}
    dpo: {learning_rate: 5.0e-5}
seeds: 3
arms:
  untrained: null
  control: {train.control: true}
  odqs: {}
