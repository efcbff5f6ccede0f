"""The values of models and variables, and how each kind of model computes its scores."""
