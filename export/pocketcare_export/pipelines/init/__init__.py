"""Draft an initial spec from a table or a survey form."""
