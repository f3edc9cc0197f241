description: Arithmetic on two inputs that broadcast, each way round.
tags: [ops]
matrix:
  shapes:
    same: {a: [3, 4], b: [3, 4]}
    crossed: {a: [2, 1, 4], b: [3, 1]}
    scalar: {a: [3, 4], b: []}
inputs:
  a: {shape: $shapes.a, scale: 2, requires_grad: true}
  b: {shape: $shapes.b, uniform: [0.3, 2], requires_grad: true}
model:
  - {op: add, name: add, inputs: [a, b], alpha: 0.3}
  - {op: sub, name: sub, inputs: [b, a]}
  - {op: mul, name: mul, inputs: [a, b]}
  - {op: div, name: div, inputs: [a, b]}
  - {op: pow, name: pow, inputs: [b, a]}
  - {op: remainder, name: remainder, inputs: [a, b]}
  - {op: maximum, name: maximum, inputs: [a, b]}
  - {op: minimum, name: minimum, inputs: [b, a]}
  - {op: stack, inputs: [add, sub, mul, div, pow, remainder, maximum, minimum]}
