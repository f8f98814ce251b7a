"""What `podconform probe` sends to a webhook."""
