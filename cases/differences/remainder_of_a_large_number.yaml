description: A remainder is exact, however large the quotient is.
tags: [differences]
inputs:
  x: {values: [1000000, 2000000, 3000000, 4000000, 5000000, 6000000, 7000000, 8000000]}
model:
  - {op: remainder, name: y, other: 0.75048828125}
expect:
  y: [0.6323242, 0.5141602, 0.3959961, 0.277832, 0.159668, 0.0415039, 0.6738281, 0.5556641]
