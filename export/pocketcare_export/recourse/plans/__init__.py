"""Derive co-occurring events, plan feasibility and plan metrics from an event log."""
