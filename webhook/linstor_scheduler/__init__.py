"""A scheduler extender and an admission webhook that keep pods next to their LINSTOR data."""
