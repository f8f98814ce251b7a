"""What `podconform audit` sends to a live cluster."""
