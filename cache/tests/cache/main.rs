//! The cache against a link that applies changes at once, and attachments against scripted silos.

mod attach;
mod direct;
mod keys;
mod loads;
mod threads;
mod updates;
