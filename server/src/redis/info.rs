//! `INFO` and `CONFIG GET`. Both describe this silo as it is, and answer without a quorum.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use trilease_keyspace::limits::MAX_VALUE;
use trilease_keyspace::{Args, Db, Limits, Refusal, Reply, glob_matches};

use super::limits::MAX_CONNECTIONS;
use super::{Shared, catalog};

/// The version that clients are told, since they choose features by it.
pub const REDIS_VERSION: &str = "7.4.0";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

struct Report<'a> {
    wanted: Args<'a>,
    text: String,
}

impl Report<'_> {
    fn section(&mut self, title: &str, lines: &[(&str, &dyn Display)]) {
        let names = [title, "all", "everything", "default"];
        let named = |arg: &[u8]| names.iter().any(|name| arg.eq_ignore_ascii_case(name.as_bytes()));
        if self.wanted.is_empty() || self.wanted.iter().any(named) {
            let gap = if self.text.is_empty() { "" } else { "\r\n" };
            let _ = write!(self.text, "{gap}# {title}\r\n");
            for (name, value) in lines {
                let _ = write!(self.text, "{name}:{value}\r\n");
            }
        }
    }
}

pub(super) fn info(server: &Shared, wanted: Args<'_>) -> String {
    let (status, usage, counters) =
        (server.silo.status(), server.silo.key_usage(), &server.counters);
    let mut report = Report { wanted, text: String::new() };
    report.section(
        "Server",
        &[
            ("redis_version", &REDIS_VERSION),
            ("server_name", &"trilease"),
            ("trilease_version", &VERSION),
            ("redis_mode", &"standalone"),
            ("arch_bits", &usize::BITS),
            ("uptime_in_seconds", &server.started.elapsed().as_secs()),
        ],
    );
    report.section(
        "Clients",
        &[
            ("connected_clients", &counters.connected.load(Relaxed)),
            ("maxclients", &MAX_CONNECTIONS),
            ("tracking_clients", &server.listener.tracking_clients()),
        ],
    );
    report.section(
        "Memory",
        &[
            ("used_memory", &usage.memory),
            ("maxmemory", &usage.limits.memory),
            ("maxmemory_policy", &eviction(usage.limits)),
        ],
    );
    report.section("Persistence", &[("loading", &0), ("aof_enabled", &1)]);
    report.section(
        "Stats",
        &[
            ("total_connections_received", &counters.accepted.load(Relaxed)),
            ("total_commands_processed", &counters.commands.load(Relaxed)),
            ("expired_keys", &usage.expired),
            ("evicted_keys", &usage.evicted),
            ("keyspace_hits", &counters.hits.load(Relaxed)),
            ("keyspace_misses", &counters.misses.load(Relaxed)),
        ],
    );
    report.section("Replication", &[("role", &"master"), ("connected_slaves", &0)]);
    report.section("Cluster", &[("cluster_enabled", &0)]);
    report.section(
        "Trilease",
        &[
            ("trilease_slot", &status.slot),
            ("trilease_state", &if status.is_hot() { "hot" } else { "cold" }),
            ("trilease_cold_reason", &status.condition.cold.map_or("none", |cold| cold.name())),
            ("trilease_role", &if status.leads() { "leader" } else { "follower" }),
            ("trilease_applied", &status.condition.applied),
            ("trilease_local_reads", &status.local_reads),
            ("trilease_barrier_reads", &status.barrier_reads),
        ],
    );
    let databases: Vec<_> = (0..Db::COUNT)
        .filter(|&db| usage.keys[db] > 0)
        .map(|db| {
            (
                format!("db{db}"),
                format!("keys={},expires={},avg_ttl=0", usage.keys[db], usage.expiring[db]),
            )
        })
        .collect();
    let lines: Vec<_> =
        databases.iter().map(|(name, line)| (name.as_str(), line as &dyn Display)).collect();
    report.section("Keyspace", &lines);
    report.text
}

pub(super) fn config(
    server: &Shared,
    args: Args<'_>,
    reply: &mut Reply<'_>,
) -> Result<(), Refusal> {
    if catalog::subcommand(args) == "set" {
        return Err(Refusal::new("ERR Trilease has no CONFIG SET: use `trilease policy set`"));
    }
    let limits = server.silo.key_usage().limits;
    let all: [(&str, &dyn Display); 10] = [
        ("appendfsync", &"always"),
        ("appendonly", &"yes"),
        ("databases", &Db::COUNT),
        ("maxclients", &MAX_CONNECTIONS),
        ("maxmemory", &limits.memory),
        ("maxmemory-policy", &eviction(limits)),
        ("notify-keyspace-events", &""),
        ("proto-max-bulk-len", &MAX_VALUE),
        ("save", &""),
        ("timeout", &0),
    ];
    let patterns: Vec<_> = args.skip(1).iter().map(<[u8]>::to_ascii_lowercase).collect();
    let wanted = all
        .iter()
        .filter(|(name, _)| patterns.iter().any(|pattern| glob_matches(pattern, name.as_bytes())));
    reply.map(wanted.clone().count());
    for (name, value) in wanted {
        reply.bulk(name.as_bytes());
        reply.bulk(value.to_string().as_bytes());
    }
    Ok(())
}

fn eviction(limits: Limits) -> &'static str {
    if limits.evict { "allkeys-lru" } else { "noeviction" }
}
