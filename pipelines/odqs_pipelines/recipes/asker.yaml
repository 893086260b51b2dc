# A small model that learns to ask for a missing number, before a large one solves the task.
# `odqs prepare asker --set prepare.writer=rule` makes its tasks; `odqs experiment lift` does it all.
tasks: {kind: math, source: openai/gsm8k, subset: main, license: mit}
student: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
peer: &large {model: HuggingFaceTB/SmolLM3-3B}
teacher: *large
dialogue: {turns: 1}
ask:
  candidates: 2
  peer_candidates: 1
  resamples: 0
  max_tokens: 20
  system: >-
    The user's problem may lack one given number. Never solve it, and never repeat its question.
    Reply only with a short question that asks for the number that is not given, such as
    "How many boxes does Sam have?" or "How much does a pen cost?". If all is given, reply
    "I can answer now."
  instruction: Which number is not given? Ask me for it.
pairs: {system: Ask., instruction: ""}
reply: {matcher: words}
score: {measure: recall}
# Two cores have time for SFT alone. With more, add dpo.
train:
  stages: [sft]
  epochs: 3
  batch_size: 4
  lora: {lora_dropout: 0}
  sft: {learning_rate: 1.0e-3}
