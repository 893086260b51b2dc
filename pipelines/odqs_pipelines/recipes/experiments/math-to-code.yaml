# Does asking carry over? Trained on math, and tested on every HumanEval task.
run: {recipe: gsm8k}
eval: {recipe: code, splits: {test: 1}}
arms:
  untrained: null
  math-trained: {}
