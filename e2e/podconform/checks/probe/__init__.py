"""`podconform probe`: one webhook at a URL."""
