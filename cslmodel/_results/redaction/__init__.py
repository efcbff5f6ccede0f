"""What a saved file and a page may hold of a solution: no value of a single row."""

from .figures import redacted, redacted_certificate, rounded_row

__all__ = ["redacted", "redacted_certificate", "rounded_row"]
