//! Trilease's verifiable ledger.
