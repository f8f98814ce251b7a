"""A conformance suite for Kubernetes mutating webhooks."""

from podconform import _aliases

_aliases.install()
