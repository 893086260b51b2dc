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
  # Dollars for a million tokens. Check them against your provider's, since stop.usd relies on them.
  prices: {input: 0.4, output: 1.6}
stop:
  usd: 10
