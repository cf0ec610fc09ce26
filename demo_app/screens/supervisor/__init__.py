"""Administration screens for supervisors."""
