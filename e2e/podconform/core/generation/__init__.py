"""Pods that hold every field of a schema."""
