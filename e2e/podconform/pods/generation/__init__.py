"""Makes valid pods that carry every field of a schema."""
