"""Certificates. A webhook that loads its pair once works until the day the old one stops being trusted.

One that makes its own certificate has that taken away instead, and is judged on whether pods stay mutated.
"""
