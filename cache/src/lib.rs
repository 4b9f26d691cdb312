//! Trilease's coherent in-process cache.
