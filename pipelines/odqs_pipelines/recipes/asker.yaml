# A small model that learns to ask for a tool's missing arguments, and else to call the tool.
# The tasks are from Schema-Guided Dialogue. Name its files with
# --set 'tasks.source=sgd/train/dialogues*'. `odqs experiment lift` trains and tests this student.
tasks:
  kind: calls
  source: sgd/train/dialogues*
  options: {sgd_balanced: true, exact_text: true}
  limit: 1400
  license: cc-by-sa-4.0
student: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
peer: {model: HuggingFaceTB/SmolLM3-3B}
reply: {matcher: embedding}
dialogue: {turns: 2}
ask: {candidates: 3, resamples: 0, max_tokens: 96, hindsight: true, peer_candidates: 1}
attempt: {max_tokens: 80}
train:
  epochs: 1
  batch_size: 12
  lora: {lora_dropout: 0}
  sft: {learning_rate: 2.0e-3, warmup_steps: 5}
  # The SFT term keeps the chosen side likely while DPO lowers the rejected one.
  dpo: {learning_rate: 2.0e-4, warmup_steps: 5, beta: 0.5, loss_type: [sigmoid, sft], loss_weights: [1, 5]}
