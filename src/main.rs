//! The `trilease` command.

fn main() {}
