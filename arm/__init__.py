"""Test the SDK on emulated ARM boards and on old, new and BLAS-less runtimes."""
