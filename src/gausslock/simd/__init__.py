"""Infrastructure of the CPU kernels: a SIMD vector type for Numba, and a thread launcher."""
