"""Puts a target on a cluster, and takes it off again."""
