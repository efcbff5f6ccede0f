"""Tables bound to a graph, and the value of any expression on them, in NumPy or in torch."""
