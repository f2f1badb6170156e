"""The CPU engine: formulas become SIMD kernels, which threads run on cache-sized blocks."""
