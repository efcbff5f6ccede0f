"""A report as a page for a validator. A solution's page is made of the same parts."""
