//! What an operator does: secure, configure, watch, repair and overload a cluster.

mod arbiter;
mod backup;
mod configuration;
mod disk;
mod monitoring;
mod outside;
mod overload;
mod repair;
mod security;
mod soak;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use redis::Connection;
use trilease_wire::Slot;

use crate::harness::{Cluster, PATIENCE, succeeds, trilease, wait_for};

const FIRST: Slot = Slot::ALL[0];

/// A command line that is aimed at a silo by its directory.
fn at(cluster: &Cluster, slot: Slot, line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = trilease(words.next());
    command.arg("--dir").arg(cluster.dir(slot)).args(words);
    command
}

/// Runs `trilease NOUN VERB ROOT ...` on the cluster's own directory.
#[track_caller]
fn manage(cluster: &Cluster, line: &str) -> String {
    let words: Vec<_> = line.split(' ').collect();
    succeeds(trilease(&words[..2]).arg(cluster.root()).args(&words[2..]))
}

/// The error that a command line gets, or the empty string.
fn refusal(connection: &mut Connection, line: &str) -> String {
    let mut command = redis::Cmd::new();
    line.split(' ').for_each(|word| _ = command.arg(word));
    command.exec(connection).err().map_or_else(String::new, |error| match error.code() {
        Some(code) => format!("{code} {}", error.detail().unwrap_or("")),
        None => format!("closed: {error}"),
    })
}

/// Sends bytes to a port of 127.0.0.1, and gives all that comes back before it is closed.
fn exchange(port: u16, request: &str) -> String {
    let mut stream = wait_for("a port", || TcpStream::connect(("127.0.0.1", port)).ok());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut reply = Vec::new();
    // A refusal may end in a reset.
    drop(stream.read_to_end(&mut reply));
    String::from_utf8_lossy(&reply).into()
}

/// The whole response to a plain HTTP request.
fn get(cluster: &Cluster, slot: Slot, path: &str) -> String {
    exchange(cluster.port(slot) + 10, &format!("GET {path} HTTP/1.0\r\n\r\n"))
}

/// The value of one series, such as `trilease_reads_total{path="local"}`.
#[track_caller]
fn series(metrics: &str, name: &str) -> f64 {
    let value = metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {name} in {metrics}")).parse().unwrap()
}

/// A figure of the silo's process in bytes, such as `VmRSS`.
fn memory(cluster: &Cluster, slot: Slot, name: &str) -> u64 {
    let status = format!("/proc/{}/status", cluster.process(slot).id().as_raw_nonzero());
    let status = fs::read_to_string(status).unwrap();
    let line = status.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
}
