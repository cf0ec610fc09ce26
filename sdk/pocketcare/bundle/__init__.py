"""The .pcare file format: archive members, manifest, signature and validation."""
