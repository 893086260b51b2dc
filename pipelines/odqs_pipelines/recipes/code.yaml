# Python functions from MBPP, graded by hidden tests in the sandbox. It takes two GPUs of 80 GB.
# HumanEval and OpenCoder-style rows work too: set tasks.source.
tasks:
  kind: code
  source: google-research-datasets/mbpp
  subset: full
  split: train
student:
  model: Qwen/Qwen2.5-7B-Instruct
teacher:
  model: Qwen/Qwen2.5-32B-Instruct
