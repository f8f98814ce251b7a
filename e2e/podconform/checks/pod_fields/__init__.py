"""Every field of the cluster's own Pod schema, so that a new one is covered on the day that it ships."""
