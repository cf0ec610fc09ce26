"""Teachers: the source models from which a bundle is converted or distilled."""
