"""Parse and validate the spec without importing any training library."""
