"""The derivatives of a program in closed form, which Newton's method and boosting share.

`translate` turns a program into a `System`, and a `Point` of `derivatives` evaluates it. A linear model's scores come
from the parameters. Any other model's are given to the point, which returns each row's derivatives in them.
"""
