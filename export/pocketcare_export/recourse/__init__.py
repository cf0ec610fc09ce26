"""Algorithmic recourse: the advice margin, the CounteRGAN generator, and their audit."""
