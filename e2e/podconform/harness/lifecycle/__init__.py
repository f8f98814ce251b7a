"""What an upgrade, a rollback or an uninstall keeps and removes."""
