//! A three-node cache cluster whose reads are local and never stale.
