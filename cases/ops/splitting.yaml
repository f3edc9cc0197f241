description: Even and uneven parts, and slices that are repeated in place.
tags: [ops]
inputs:
  x: {shape: [4, 7], requires_grad: true}
model:
  - {op: chunk, chunks: 2, output: 1}
  - {op: repeat_interleave, repeats: 2, dim: 1}
  - {op: chunk, chunks: 3, dim: -1, output: 2}
  - {op: repeat_interleave, repeats: [2, 0, 1, 3], dim: 1}
  - {op: split, split_size_or_sections: [1, 3, 2], dim: 1, output: 1}
  - {op: repeat_interleave, repeats: 2}
  - {op: split, split_size_or_sections: 7, output: 1}
