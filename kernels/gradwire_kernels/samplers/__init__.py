"""Samplers. Continuous ones compute in float32 unless the result is float64; counts in float64."""
