description: Nested sequentials, with one forward and one backward pass.
tags: [basics]
inputs:
  x: {shape: [6, 5], requires_grad: true}
model:
  - op: sequential
    name: encoder
    layers:
      - {op: sequential, name: wide, layers: [{op: linear, name: fc, out_features: 9}, tanh]}
      - {op: sequential, name: narrow, layers: [{op: linear, name: fc, out_features: 4, bias: false}, sigmoid]}
  - {op: sequential, name: decoder, layers: [{op: linear, name: fc, out_features: 5}, softmax]}
