"""A requirement as a formula in means, and the verdict that bounds on those means allow."""
