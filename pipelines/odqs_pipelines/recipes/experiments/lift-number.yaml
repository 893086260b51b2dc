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
  # So small a student seldom writes a valid guess, so there are few rows, for several passes.
  train: {stages: [sft], batch_size: 4, epochs: 4, sft: {learning_rate: 1.0e-3}}
seeds: 3
arms:
  untrained: null
  control: {train.control: true}
  odqs: {}
