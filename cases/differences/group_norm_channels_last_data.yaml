description: The input needs no gradient, as a batch of images does not, and lies channels-last.
tags: [differences]
layout: channels_last
inputs:
  x: {shape: [1, 2, 2, 2]}
model: [{op: group_norm, name: norm, num_groups: 1}, sum]
