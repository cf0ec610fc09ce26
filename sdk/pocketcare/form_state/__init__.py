"""Toolkit-independent state and pagination of a questionnaire."""
