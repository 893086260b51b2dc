# Under two minutes on a laptop: one small model asks and attempts, with no GPU or key.
# Each of these model-written tasks lacks two counts, and needs only one of them.
tasks: {kind: math, source: counts.jsonl, license: apache-2.0}
student: {model: HuggingFaceTB/SmolLM2-360M-Instruct}
# A model this small finds a fact for any question, so shared words match them instead.
# With a teacher of 3B or more, set reply.matcher to teacher.
teacher: {model: HuggingFaceTB/SmolLM2-360M-Instruct}
reply: {matcher: words}
dialogue: {turns: 1, may_answer: false}
ask:
  candidates: 5
  resamples: 0
  max_tokens: 12
  system: Ask.
  instruction: Write a short question that starts with "How many".
attempt:
  max_tokens: 8
  system: Count.
  instruction: 'Give only the number that is wanted, as "Answer: <number>".'
score: {k: 1}
stop: {pairs: 12}
