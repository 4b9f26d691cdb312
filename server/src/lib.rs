//! Trilease's Redis protocol and HTTP front ends.
