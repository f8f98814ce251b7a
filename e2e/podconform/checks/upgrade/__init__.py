"""The life of a release. An upgrade that Helm calls a success may still lose pods, or leave the old layout running."""
