"""Batched linear algebra. An op is a short program over a few primitives on matrices."""
