"""The programs that the suite downloads and runs."""
