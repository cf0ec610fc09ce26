"""Progress output, random seeds, parallel execution, compilation and basic statistics."""
