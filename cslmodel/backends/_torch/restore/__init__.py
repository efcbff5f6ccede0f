"""After the last step: from nearly feasible to feasible on all training rows."""
