"""The webhook under test, and the file that describes it."""
