"""Real clusters in containers, by way of kind."""
