"""Views of a model: its form, its results and its plans."""
