"""Triton kernels. Each has a twin in `plain.py`, `linear.py`, `delta.py` or `sampling.py`.

Sizes that vary between requests are never specialized on, so that warming up compiles all there is to compile.
"""
