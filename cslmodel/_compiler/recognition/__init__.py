"""Convexity that only shapes, data or the constraints can show. It is sought where the plain rules have failed."""
