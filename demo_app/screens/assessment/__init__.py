"""Assessment screens for health workers."""
