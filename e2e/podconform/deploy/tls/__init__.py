"""A release's certificates: who issues them, and how they are rotated."""
