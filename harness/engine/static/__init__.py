"""Static mode: programs, their backward pass, and the executor that compiles and runs them."""
