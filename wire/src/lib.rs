//! Trilease's signed control messages.
