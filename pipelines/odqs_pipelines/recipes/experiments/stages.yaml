# What do the pairs add? SFT alone against SFT and then DPO.
run: {recipe: gsm8k}
arms:
  sft: {train.stages: [sft]}
  sft-dpo: {}
