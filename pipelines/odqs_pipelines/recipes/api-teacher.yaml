# A student on your own GPU, and a teacher behind an OpenAI-compatible API.
# For another provider or a server of your own, set teacher.base_url and teacher.model, and name
# the variable that holds its key in teacher.api_key_env. OPENAI_API_KEY goes only to OpenAI.
tasks:
  kind: math
  source: openai/gsm8k
  subset: main
  limit: 500
  shuffle: true
student:
  model: Qwen/Qwen2.5-7B-Instruct
teacher:
  model: gpt-6-luna
  engine: openai
  # Known models have listed prices, which the dry run shows. For another, or to override them,
  # give dollars for a million tokens: prices: {input: 0.1, output: 0.5}
stop:
  usd: 10
