"""`podconform audit`: the webhooks of a live cluster, through dry runs."""
