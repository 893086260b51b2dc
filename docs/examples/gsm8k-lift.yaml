run: {recipe: gsm8k-small.yaml}
eval: {recipe: gsm8k-small.yaml, tasks.split: test, tasks.limit: 50, splits: {test: 1}}
arms:
  untrained: null
  control: {train.control: true}
  odqs: {}
