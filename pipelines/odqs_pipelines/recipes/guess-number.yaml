# AR-Bench's number game, on secrets that the job makes up. Rules reply, so it takes one GPU.
# For the published secrets, set tasks.source to AR-Bench's data/gn/train.json.
tasks:
  kind: guess_number
  limit: 1000
  license: apache-2.0
student:
  model: Qwen/Qwen2.5-7B-Instruct
ask:
  candidates: 8
  temperature: 1.0
