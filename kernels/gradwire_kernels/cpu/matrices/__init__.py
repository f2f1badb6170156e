"""Runs matrix programs: small matrices one to a SIMD lane, and others through BLAS and LAPACK."""
