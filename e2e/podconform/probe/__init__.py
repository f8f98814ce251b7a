"""`podconform probe`: one webhook, called directly."""
