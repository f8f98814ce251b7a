"""Load, outages and bad requests."""
