description: Cross-entropy and NLL with class weights, an ignored class, smoothing, soft labels and extra axes.
tags: [ops]
matrix:
  reduction: [mean, sum, none]
inputs:
  scores: {shape: [6, 4], requires_grad: true}
  label: {values: [0, 3, 1, 2, 1, 3], dtype: int64}
  soft_scores: {shape: [6, 4]}
  map: {shape: [2, 4, 3, 2], requires_grad: true}
  map_label: {shape: [2, 3, 2], dtype: int64, high: 4}
model:
  - {op: cross_entropy, name: weighted, inputs: [scores, label], weight: [0.5, 2, 1, 3], ignore_index: 1, reduction: $reduction}
  - {op: cross_entropy, name: smoothed, inputs: [scores, label], label_smoothing: 0.2, reduction: $reduction}
  - {op: softmax, name: soft_label, inputs: [soft_scores]}
  - {op: cross_entropy, name: soft, inputs: [scores, soft_label], reduction: $reduction}
  - {op: log_softmax, name: log_p, inputs: [scores]}
  - {op: nll_loss, name: nll, inputs: [log_p, label], weight: [2, 1, 0.25, 1], ignore_index: 3, reduction: $reduction}
  - {op: stack, name: by_row, inputs: [weighted, smoothed, soft, nll]}
  - {op: cross_entropy, name: pixels, inputs: [map, map_label], ignore_index: 2, reduction: $reduction}
  - {op: nll_loss, name: pixel_nll, inputs: [map, map_label], reduction: $reduction}
  - {op: stack, inputs: [pixels, pixel_nll]}
  - {op: flatten, name: by_pixel, start_dim: 0}
  - {op: flatten, name: rows, inputs: [by_row], start_dim: 0}
  - {op: cat, inputs: [rows, by_pixel]}
