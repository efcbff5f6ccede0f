"""The system that Newton's method solves, with its exact first and second derivatives."""
