"""Whether a pod gets the same answer each time: the pods to send around it, and how its answers are compared."""
