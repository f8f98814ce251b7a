"""A live webhook and its chart, held to good practice."""
