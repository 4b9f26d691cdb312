//! The wire contract, against vectors from an independent implementation and against random input.

mod properties;
mod signing;
mod vectors;
