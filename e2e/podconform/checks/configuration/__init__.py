"""Kubernetes' good practices for admission webhooks, and two faults of charts that show only on another cluster."""
