"""Tables and lists, as text and as HTML, for every view of a result."""
