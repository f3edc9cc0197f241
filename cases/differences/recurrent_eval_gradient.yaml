description: A recurrent layer has a gradient in eval mode too.
tags: [differences]
inputs:
  x: {values: [[[1]]]}
model:
  - {op: rnn, name: rnn, hidden_size: 1, init: {weight_ih_l0: 0.5, weight_hh_l0: 0.5, bias_ih_l0: 0, bias_hh_l0: 0}}
  - {op: sum, name: loss}
train: {steps: 1, optimizer: sgd, events: [{step: 0, layers: eval}]}
expect:
  loss: 0.462117
  rnn.weight_ih_l0.grad: [[0.786448]]
