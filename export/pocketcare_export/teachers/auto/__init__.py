"""The default teacher, which selects or blends model types by cross-validation."""
