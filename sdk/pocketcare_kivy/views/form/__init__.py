"""Form view and its input widgets."""
