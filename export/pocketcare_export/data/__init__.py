"""Load tables and event logs as training, validation and test data."""
