"""From a statement and tables to one canonical form, and the judge of every answer to it."""
