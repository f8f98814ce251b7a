"""Selectors. One that reaches another workload's pods sends it traffic, spends its budget or scales on its load."""
