"""The webhook that hands pods with LINSTOR storage to the LINSTOR scheduler."""
