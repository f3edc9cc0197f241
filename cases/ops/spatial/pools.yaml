description: Every pool of each rank, with overlapping, padded and partial windows.
tags: [ops]
matrix:
  rank:
    1d: {shape: [2, 3, 16], max: max_pool1d, avg: avg_pool1d, top: adaptive_max_pool1d, mean: adaptive_avg_pool1d, size: 4}
    2d: {shape: [2, 3, 12, 9], max: max_pool2d, avg: avg_pool2d, top: adaptive_max_pool2d, mean: adaptive_avg_pool2d, size: [3, 5]}
    3d: {shape: [2, 2, 8, 5, 7], max: max_pool3d, avg: avg_pool3d, top: adaptive_max_pool3d, mean: adaptive_avg_pool3d, size: [3, 2, 3]}
inputs:
  x: {shape: $rank.shape, requires_grad: true}
model:
  - {op: $rank.max, kernel_size: 3, stride: 2, padding: 1, ceil_mode: true}
  - {op: $rank.avg, kernel_size: 3, stride: 1, padding: 1, count_include_pad: false}
  - {op: $rank.avg, kernel_size: 2, stride: 1, padding: 1}
  - {op: $rank.top, output_size: $rank.size}
  - {op: $rank.mean, output_size: 2}
