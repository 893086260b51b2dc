# How does training bear a noisy teacher, and does averaging over its replies help?
# All three students are evaluated with the usual teacher.
run: {recipe: gsm8k}
arms:
  noisy: {reply.temperature: 1.5}
  noisy-averaged: {reply.temperature: 1.5, reply.samples: 5}
  usual: {}
