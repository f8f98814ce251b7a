"""The `embedded` provider: a real control plane as plain processes, and a stand-in for one node."""
