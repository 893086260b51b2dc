# Do the pairs teach a student when to ask, and what? It is trained on the first turns of
# Schema-Guided Dialogue's train split, and tested on services that it has never seen.
# Run it beside a folder `sgd` that holds the data set. To tune, set tests.sgd to 'sgd/dev/dialogues*'.
run:
  recipe: asker
  tasks.source: sgd/train/dialogues*
  tasks.license: cc-by-sa-4.0
  # The student has to read a tool's schema, and cannot learn its arguments by heart.
  tasks.options.vary_tools: 0.6
  splits: {train: 1}
rounds:
  # A warm start that all arms share. The untrained student's messages are too poor to be worth
  # rejecting, so they get little room.
  - train: {stages: [sft], control: false}
    ask: {candidates: 1, max_tokens: 12}
    attempt.max_tokens: 12
  # The trained student's own guesses and needless questions are the rejected sides.
  - tasks.limit: 500
    ask.candidates: 4
    train.sft.learning_rate: 5.0e-4
eval:
  recipe: asker
  tasks.limit: 300
  tasks.options.sgd_unseen: true
  # Training reads questions with the encoder, so the test reads them with a model.
  reply.matcher: teacher
  judge.model: HuggingFaceTB/SmolLM3-3B
  dialogue.turns: 4
  ask: {temperature: 0, candidates: 1, max_tokens: 96}
tests: {sgd: sgd/test/dialogues*}
seeds: 3
arms:
  # Of four prompts that were tried on dev, only this one made the student ask.
  prompted: {train: false, ask.instruction: 'Write a short question that starts with "What is the".'}
  control: {train.control: true}
  imitation:
    imitates: sft
    tasks.options.sgd_turn: every
    tasks.options.vary_tools: 0
    tasks.columns.logged_reply: next_question
  sft: {train.stages: [sft]}
  odqs: {}
