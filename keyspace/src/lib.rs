//! Trilease's keys, values, expiry and eviction.
