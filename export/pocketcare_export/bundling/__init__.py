"""Assemble, serialize and sign a .pcare bundle."""
