description: With one weight of a recurrent layer frozen, the others get their gradients.
tags: [differences]
inputs:
  x: {values: [[[1]]]}
model:
  - {op: rnn, name: rnn, hidden_size: 1, frozen: [weight_hh_l0], init: {weight_ih_l0: 0.5, weight_hh_l0: 0.5, bias_ih_l0: 0, bias_hh_l0: 0}}
  - {op: sum, name: loss}
expect:
  loss: 0.462117
  rnn.weight_ih_l0.grad: [[0.786448]]
