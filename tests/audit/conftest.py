from support.audited import audit, cluster, webhooks

__all__ = ["audit", "cluster", "webhooks"]
