"""A webhook serves many pods from one process. What it answers for a pod must not depend on the others."""
