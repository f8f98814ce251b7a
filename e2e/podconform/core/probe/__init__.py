"""What `podconform probe` sends, and how it judges the answers."""
