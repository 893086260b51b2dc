# Function calling on Schema-Guided Dialogue, with one 3B model in every role.
# Name the data with --set tasks.source=SGD/dev/dialogues_001.json, with schema.json beside it.
tasks:
  kind: calls
  source: dialogues_001.json
  options: {sgd_turn: every}
  shuffle: true
  limit: 60
  license: cc-by-sa-4.0
student: {model: HuggingFaceTB/SmolLM3-3B}
peer: {model: HuggingFaceTB/SmolLM3-3B}
judge: {model: HuggingFaceTB/SmolLM3-3B}
dialogue: {turns: 1}
ask: {candidates: 3, resamples: 0, max_tokens: 96, hindsight: true, peer_candidates: 1}
attempt: {max_tokens: 96}
