"""Drafts a target file from the objects that ship a webhook."""
