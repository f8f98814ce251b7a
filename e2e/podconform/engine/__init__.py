"""Sends pods to a subject beside their controls, and says what became of each."""
