"""`audit --running`: the pods that exist, against the templates that they were made from. It only reads."""
