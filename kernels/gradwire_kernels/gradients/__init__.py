"""Implicit reparameterisation gradients: how a draw moves when its quantile is held fixed.

All arithmetic is float64. The dtype of the result only sets how many terms are summed, so a
float32 result is as good as float32 can be, and cancellation has eight spare digits.
"""
