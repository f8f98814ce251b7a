"""What every folder needs: errors, waiting, redaction, plain objects, and the reading of users' files."""
