"""Other mutating webhooks. They run in the order of their names, so a webhook cannot choose its place among them."""
