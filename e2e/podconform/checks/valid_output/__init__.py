"""Whether a mutated pod is valid, admissible where it was before, and still means the same. The API server judges."""
