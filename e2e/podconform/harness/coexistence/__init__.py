"""A webhook beside a second one, and before its own output."""
