"""Reading the Kubernetes API: where it is, a client, and watch caches."""
