"""The CUDA engine. Its kernels run the CPU's formulas, one lane to a thread."""
