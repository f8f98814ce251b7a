"""The decisions of `podconform audit`."""
