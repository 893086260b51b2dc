# Each task is played complete, and with a needed number moved to the teacher's notes.
# It takes two GPUs of 80 GB. The teacher's model also checks that the number is needed.
# Any math set will do: --set tasks.source=openai/gsm8k --set tasks.subset=main --set tasks.license=mit
tasks:
  kind: premise
  source: when-to-ask.jsonl
  license: apache-2.0
  options:
    verify: true
student:
  model: Qwen/Qwen2.5-7B-Instruct
teacher:
  model: Qwen/Qwen2.5-32B-Instruct
dialogue:
  turns: 3
  may_answer: true
  question_cost: 0.2
ask:
  max_tokens: 96
attempt:
  style: reasoned
splits: {train: 0.75, test: 0.25}
