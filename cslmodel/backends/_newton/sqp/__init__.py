"""Sequential quadratic programming, and the proof of its optimum."""
