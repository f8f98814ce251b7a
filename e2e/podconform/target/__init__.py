"""The target file, and its first draft."""
