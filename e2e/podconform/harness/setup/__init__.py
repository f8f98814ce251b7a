"""What happens before any check, so that a mistake in the target file is named at once and blames no webhook."""
