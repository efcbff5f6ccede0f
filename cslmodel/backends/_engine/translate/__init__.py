"""From the compiler's program to the system that Newton's method solves."""
