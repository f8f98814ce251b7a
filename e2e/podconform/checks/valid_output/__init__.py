"""Whether a mutated pod is valid, admissible where it was before, and still means the same. The API server judges.

Any of these checks fails on a failed call, an invalid image, a lost tag or digest, or a container that cannot start.
"""
