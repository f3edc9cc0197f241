description: A recurrent layer without biases can be trained.
tags: [differences]
matrix:
  layers:
    one: {count: 1, init: {weight_ih_l0: 0.5, weight_hh_l0: 0.5}, loss: 0.462117}
    two: {count: 2, init: {weight_ih_l0: 0.5, weight_hh_l0: 0.5, weight_ih_l1: 1, weight_hh_l1: 1}, loss: 0.431808}
inputs:
  x: {values: [[[1]]]}
model:
  - {op: rnn, name: rnn, hidden_size: 1, bias: false, num_layers: $layers.count, init: $layers.init}
  - {op: sum, name: loss}
expect:
  loss: $layers.loss
