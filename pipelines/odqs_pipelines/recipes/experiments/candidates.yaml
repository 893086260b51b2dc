# Is the search worth it? One candidate a turn against five. One gives no pairs, so both use SFT.
run: {recipe: gsm8k}
arms:
  one: {ask.candidates: 1, train.stages: [sft]}
  five: {train.stages: [sft]}
