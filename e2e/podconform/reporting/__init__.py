"""The reports, their verdict, and the gate."""
