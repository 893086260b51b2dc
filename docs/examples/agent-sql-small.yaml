# The shipped agent-sql tasks, cut down to what one CPU core can play. See docs/agents.md.
tasks:
  kind: blockers
  source: ../../pipelines/odqs_pipelines/recipes/agent-sql.jsonl
  options: {domain: sql}
student: &model
  model: HuggingFaceTB/SmolLM3-3B
  engine: vllm
  engine_args: {max_model_len: 3072, kv_cache_memory_bytes: 2000000000}
judge: *model
dialogue: {tools: true, steps: 2, turns: 2, explore: 0}
ask: {candidates: 4, resamples: 0, max_tokens: 96}
attempt: {max_tokens: 96}
splits: {train: 1}
