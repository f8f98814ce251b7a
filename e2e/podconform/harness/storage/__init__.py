"""Claims, volumes, nodes and LINSTOR."""
