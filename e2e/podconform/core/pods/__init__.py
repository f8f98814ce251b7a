"""Pods as plain data: their schema, their files and their differences."""
