"""Pods that are valid without the webhook, sent with it. The API server judges each."""
