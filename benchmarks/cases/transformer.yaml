description: A language model of six pre-norm transformer layers and five million parameters.
inputs:
  tokens: {shape: [8, 128], dtype: int64, high: 1000}
  following: {shape: [8, 128], dtype: int64, high: 1000}
model:
  - {op: embedding, name: stream0, num_embeddings: 1000, embedding_dim: 256}
  - {op: layer_norm, normalized_shape: 256}
  - {op: multi_head_attention, name: attention0, num_heads: 4, is_causal: true}
  - {op: add, name: attended0, inputs: [stream0, attention0]}
  - {op: layer_norm, normalized_shape: 256}
  - {op: linear, out_features: 1024}
  - gelu
  - {op: linear, name: mlp0, out_features: 256}
  - {op: add, name: stream1, inputs: [attended0, mlp0]}
  - {op: layer_norm, normalized_shape: 256}
  - {op: multi_head_attention, name: attention1, num_heads: 4, is_causal: true}
  - {op: add, name: attended1, inputs: [stream1, attention1]}
  - {op: layer_norm, normalized_shape: 256}
  - {op: linear, out_features: 1024}
  - gelu
  - {op: linear, name: mlp1, out_features: 256}
  - {op: add, name: stream2, inputs: [attended1, mlp1]}
  - {op: layer_norm, normalized_shape: 256}
  - {op: multi_head_attention, name: attention2, num_heads: 4, is_causal: true}
  - {op: add, name: attended2, inputs: [stream2, attention2]}
  - {op: layer_norm, normalized_shape: 256}
  - {op: linear, out_features: 1024}
  - gelu
  - {op: linear, name: mlp2, out_features: 256}
  - {op: add, name: stream3, inputs: [attended2, mlp2]}
  - {op: layer_norm, normalized_shape: 256}
  - {op: multi_head_attention, name: attention3, num_heads: 4, is_causal: true}
  - {op: add, name: attended3, inputs: [stream3, attention3]}
  - {op: layer_norm, normalized_shape: 256}
  - {op: linear, out_features: 1024}
  - gelu
  - {op: linear, name: mlp3, out_features: 256}
  - {op: add, name: stream4, inputs: [attended3, mlp3]}
  - {op: layer_norm, normalized_shape: 256}
  - {op: multi_head_attention, name: attention4, num_heads: 4, is_causal: true}
  - {op: add, name: attended4, inputs: [stream4, attention4]}
  - {op: layer_norm, normalized_shape: 256}
  - {op: linear, out_features: 1024}
  - gelu
  - {op: linear, name: mlp4, out_features: 256}
  - {op: add, name: stream5, inputs: [attended4, mlp4]}
  - {op: layer_norm, normalized_shape: 256}
  - {op: multi_head_attention, name: attention5, num_heads: 4, is_causal: true}
  - {op: add, name: attended5, inputs: [stream5, attention5]}
  - {op: layer_norm, normalized_shape: 256}
  - {op: linear, out_features: 1024}
  - gelu
  - {op: linear, name: mlp5, out_features: 256}
  - {op: add, name: stream6, inputs: [attended5, mlp5]}
  - {op: linear, out_features: 1000}
  - {op: transpose, name: by_class, dim0: 1, dim1: 2}
  - {op: cross_entropy, inputs: [by_class, following]}
train:
  steps: 2
  optimizer: {type: adamw, lr: 0.001}
