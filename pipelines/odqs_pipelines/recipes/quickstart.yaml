# A minute or two on a laptop, with no GPU or key: a small model is the assistant of a train app.
# Some of these model-written requests lack an argument of the tool, and some are complete.
tasks: {kind: calls, source: assistant.jsonl, license: apache-2.0}
student: {model: HuggingFaceTB/SmolLM2-360M-Instruct}
# The same model is also shown what is missing, and writes the question for it.
peer: {model: HuggingFaceTB/SmolLM2-360M-Instruct}
# With a judge of 3B or more, remove this key and set judge.model.
reply: {matcher: embedding}
dialogue: {turns: 1}
ask:
  # A model this small never asks unless it is told to. The training rows leave this out.
  instruction: First ask me for one detail, in a short question.
  candidates: 3
  resamples: 0
  max_tokens: 36
  hindsight: true
  peer_candidates: 2
  temperature: 0.5
attempt: {max_tokens: 48}
# Told to ask, it asks needlessly in every complete task, which would outweigh its guesses.
pairs: {max_answer_share: 0.5}
