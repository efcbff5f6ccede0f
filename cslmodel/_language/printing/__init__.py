"""Expressions as text, LaTeX and MathML. `notation` says how each operation is written, and the others spell it."""
