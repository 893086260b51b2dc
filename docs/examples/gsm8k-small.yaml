# GSM8K, cut down to what one CPU core can play.
tasks: {kind: math, source: openai/gsm8k, subset: main, limit: 110, license: mit}
student: {model: HuggingFaceTB/SmolLM2-135M-Instruct, engine: vllm}
teacher: {model: HuggingFaceTB/SmolLM2-135M-Instruct, engine: vllm}
dialogue: {turns: 2, stop_when_solved: false, stop_when_stuck: false}
ask: {candidates: 3, resamples: 1, max_tokens: 40}
reply: {max_tokens: 32}
attempt: {max_tokens: 12}
pairs: {min_margin: 0}
splits: {train: 1}
train: {batch_size: 4, epochs: 1, sft: {learning_rate: 5.0e-4}, dpo: {learning_rate: 5.0e-5}}
