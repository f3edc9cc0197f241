# The releases on which the case of every entry in this folder was run, on x86-64.
format: 1
tried:
  torch*: [2.9.1, 2.10.0, 2.11.0, 2.12.1, 2.13.0, 2.14.1]
  paddle*: [3.1.0, 3.1.1, 3.2.0, 3.2.2, 3.3.0, 3.3.1]
differences: []
