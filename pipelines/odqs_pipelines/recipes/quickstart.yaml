# A few minutes on a laptop: one small model plays both roles, with no GPU or key.
# Each task lacks a fact that only the teacher's notes have, so a reply can make it solvable.
# A model this small asks clumsily. The run shows the job at work; its pairs are not for training.
tasks:
  kind: math
  source: quickstart.jsonl
  license: apache-2.0
student:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
teacher:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
dialogue:
  turns: 2
ask:
  candidates: 4
  resamples: 1
  max_tokens: 28
  instruction: Do not answer. Ask me how many there are in each. Write only your question.
reply:
  system: Answer the last question in one short sentence. Never calculate.
  max_tokens: 40
attempt:
  max_tokens: 16
stop:
  pairs: 12
