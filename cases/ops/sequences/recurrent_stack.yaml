description: Two bidirectional layers from a given state, then one plain layer of which only the last state is used.
tags: [ops]
matrix:
  cell:
    tanh: {stack: {op: rnn, inputs: [x, h0], hidden_size: 3, num_layers: 2, bidirectional: true}, last: {op: rnn, hidden_size: 2, output: hidden}}
    relu: {stack: {op: rnn, inputs: [x], hidden_size: 3, nonlinearity: relu}, last: {op: rnn, hidden_size: 2, nonlinearity: relu}}
    gru: {stack: {op: gru, inputs: [x, h0], hidden_size: 3, num_layers: 2, bidirectional: true}, last: {op: gru, hidden_size: 2, output: hidden}}
    lstm: {stack: {op: lstm, inputs: [x, h0, c0], hidden_size: 3, num_layers: 2, bidirectional: true}, last: {op: lstm, hidden_size: 2, output: hidden}}
    lstm_cell: {stack: {op: lstm, inputs: [x], hidden_size: 3}, last: {op: lstm, hidden_size: 2, num_layers: 2, bidirectional: true, output: cell}}
inputs:
  x: {shape: [2, 5, 4], requires_grad: true}
  h0: {shape: [4, 2, 3], requires_grad: true}
  c0: {shape: [4, 2, 3], requires_grad: true}
model: [$cell.stack, $cell.last]
