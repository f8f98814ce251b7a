"""The node stand-in: one process that runs the pods of its node as local processes. It is not a kubelet."""
