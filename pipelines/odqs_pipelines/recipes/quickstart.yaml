# A few minutes on a laptop: one small model plays both roles, with no GPU or key.
# Each task lacks a fact that only the teacher's notes have, so a good question makes it solvable.
tasks:
  kind: math
  source: quickstart.jsonl
student:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
teacher:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
dialogue:
  turns: 2
ask:
  candidates: 4
  max_tokens: 32
reply:
  max_tokens: 40
attempt:
  max_tokens: 16
stop:
  pairs: 12
