"""Speed and memory of the webhook and the extender, as ratios in one run. Needs no cluster."""
