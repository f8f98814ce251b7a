"""Pods as plain data: their schema, their differences, and what a webhook may change."""
