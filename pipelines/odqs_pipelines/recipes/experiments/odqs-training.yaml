# Does the data help? The trained student, beside an untrained one and beside a control that is
# trained on as many questions from the same turns, picked at random.
run: {recipe: gsm8k}
arms:
  untrained: null
  control: {train.control: true}
  odqs: {}
