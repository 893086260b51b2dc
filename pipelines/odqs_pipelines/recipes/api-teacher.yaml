# A student on your own GPU, and a teacher behind an OpenAI-compatible API.
# For another provider or a server of your own, set teacher.base_url and teacher.model.
tasks:
  kind: math
  source: openai/gsm8k
  subset: main
  limit: 500
  shuffle: true
student:
  model: Qwen/Qwen2.5-7B-Instruct
teacher:
  model: gpt-4.1-mini
  engine: openai
  api_key_env: OPENAI_API_KEY
  requests_per_minute: 500
  # Known models have listed prices, which the dry run shows. For another, or to override them,
  # give dollars for a million tokens: prices: {input: 0.4, output: 1.6}
stop:
  usd: 10
