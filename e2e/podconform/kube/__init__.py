"""The Kubernetes API: its client, kubeconfigs, and the API server's count of webhook calls."""
