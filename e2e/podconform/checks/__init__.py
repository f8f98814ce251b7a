"""A folder for each group of checks, with all that only that group uses."""
