inputs:
  ids: {shape: [4, 6], dtype: int64, high: 12}
  target: {shape: [4, 6, 8]}
model:
  - {op: embedding, name: embed, num_embeddings: 12, embedding_dim: 8}
  - {op: lstm, name: lstm, hidden_size: 8}
  - {op: multi_head_attention, name: attention, num_heads: 2}
  - {op: linear, name: fc, out_features: 8}
  - {op: tanh, name: tanh}
  - {op: softmax, name: softmax}
  - {op: mse_loss, name: loss, inputs: [softmax, target]}
train:
  steps: 5
  optimizer:
    type: adam
    lr: 0.01
    weight_decay: 0.001
    schedule: {type: exponential, gamma: 0.8}
    clip: {type: norm, max_norm: 0.01}
