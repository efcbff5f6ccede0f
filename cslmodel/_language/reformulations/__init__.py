"""Statistics that are written in existing atoms and means, one to a file.

`.given`, `.by`, `.on` and `.assign` reach each mean inside a definition, and evaluation, the backends, certificates
and saved files all work from the definition. So a statistic needs no code elsewhere, beyond its export.
"""
