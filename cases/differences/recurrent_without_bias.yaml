description: A recurrent layer without biases can be trained.
tags: [differences]
inputs:
  x: {values: [[[1]]]}
model:
  - {op: rnn, name: rnn, hidden_size: 1, bias: false, init: {weight_ih_l0: 0.5, weight_hh_l0: 0.5}}
  - {op: sum, name: loss}
expect:
  loss: 0.462117
  rnn.weight_ih_l0.grad: [[0.786448]]
