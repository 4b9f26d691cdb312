//! `/metrics`, in the OpenMetrics text format. Each scrape reads the silo afresh.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use trilease_cluster::effects::EffectVitals;
use trilease_cluster::{Cold, Status};

use super::Shared;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) async fn scrape(
    State(shared): State<Arc<Shared>>,
) -> Result<impl IntoResponse, StatusCode> {
    let effects = shared.silo().effect_vitals().await;
    let status = shared.silo().status();
    let mut sheet = Sheet(Registry::with_prefix("trilease"));
    sheet.condition(&status);
    sheet.permits(&status);
    sheet.storage(&shared, &status);
    sheet.clients(&shared, &status);
    effects.into_iter().for_each(|effects| sheet.effects(effects));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &sheet.0)
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text))
}

struct Sheet(Registry);

type Labelled<M> = Family<[(&'static str, String); 1], M>;

impl Sheet {
    fn condition(&mut self, status: &Status) {
        let cold = status.condition.cold.map(Cold::name);
        let reasons = Cold::NAMES.map(|name| (name, u64::from(cold == Some(name))));
        let peers = status.cohort.iter().flatten().count() as u64 - 1;
        self.gauge("hot", "1 while reads are answered from local memory", status.is_hot());
        self.gauges("cold", "1 for the reason why reads pass a barrier", "reason", reasons);
        self.gauge("serving", "1 while the silo has started and hears a quorum", status.serving);
        self.gauge("leader", "1 while this silo leads", status.leads());
        self.gauge("term", "The leader's term", status.term.unwrap_or(0));
        self.gauge("peers_in_reach", "Peers that this silo hears", peers);
        self.gauge("policy_revision", "The policy's revision", status.policy.revision);
    }

    fn permits(&mut self, status: &Status) {
        let report = &status.permits;
        let left = ConstGauge::new(status.condition.lease_left_ms as f64 / 1e3);
        self.0.register("permit_left_seconds", "What is left of the permit", left);
        let rounds = report.rounds.iter().map(|(end, count)| {
            let name = serde_json::to_value(end).unwrap_or_default();
            (name.as_str().unwrap_or_default().to_owned(), *count)
        });
        self.counters("rounds", "Rounds that this silo coordinated", "status", rounds);
        let tasks = [("call", report.rpc_tasks as u64), ("hint", report.hint_tasks as u64)];
        self.gauges("registry_tasks", "Unsettled tasks: at most 3 calls and 1 hint", "kind", tasks);
        let nonces = report.nonces.iter().map(|count| *count as u64).enumerate();
        self.gauges("replay_nonces", "Nonces in the replay window, of 128", "origin", nonces);
        self.counter("actor_failures", "Failures of the control actors", report.actor_failures);
    }

    fn effects(&mut self, vitals: EffectVitals) {
        self.gauge("events_unpublished", "Events that the broker still lacks", vitals.unpublished);
        self.gauge("publisher_failing", "1 while publishing fails", vitals.publisher_failing);
        self.gauge("actions_unresolved", "Purges with no final outcome", vitals.unresolved);
        self.gauge("dispatch_blocked", "1 while purging is held up", vitals.dispatch_blocked);
    }

    fn storage(&mut self, shared: &Shared, status: &Status) {
        let vitals = shared.silo().vitals();
        let limit = status.policy.memory_limit;
        self.gauge("log_applied_index", "The last entry applied", status.condition.applied);
        self.gauge("log_synced_index", "The last entry synced to disk", vitals.synced);
        self.gauge("log_stable_index", "The last entry to reveal", status.stable.unwrap_or(0));
        self.gauge("snapshot_index", "The last entry in the snapshot", vitals.snapshot);
        self.gauge("pending_write_bytes", "Unanswered writes", status.pending_bytes as u64);
        self.gauge("keys", "Keys in all databases", status.keys);
        self.gauge("memory_bytes", "What the keys count for against the limit", status.memory);
        self.gauge("memory_limit_bytes", "The policy's memory limit", limit);
        self.counter("expired_keys", "Keys that have expired", vitals.expired);
        self.counter("evicted_keys", "Keys that were evicted", vitals.evicted);
        self.gauge("ledger_applied_index", "The ledger's last entry", vitals.ledger_applied);
        self.gauge("ledger_backlog_bytes", "Work that awaits the ledger", vitals.ledger_backlog);
        self.gauge("arbiter_safe", "1 while operator commands are refused", status.arbiter_safe);
        self.gauge("disk_full", "1 while the disk is full", status.condition.disk_full);
        if let Some(usage) = shared.silo().host().disk.usage() {
            self.gauge("disk_free_bytes", "Free space for the data directory", usage.free);
            self.gauges("file_bytes", "The size of each data file", "file", usage.files);
        }
        let help = "How long reads waited for a barrier";
        self.0.register("barrier_seconds", help, vitals.barrier_seconds);
    }

    fn clients(&mut self, shared: &Shared, status: &Status) {
        let counters = shared.redis.counters();
        let reads = [("local", status.local_reads), ("barrier", status.barrier_reads)];
        let lookups = [("hit", &counters.hits), ("miss", &counters.misses)];
        let lookups = lookups.map(|(result, count)| (result, count.load(Relaxed)));
        self.counters("reads", "Reads, by how they were admitted", "path", reads);
        self.counters("lookups", "Keys that reads looked up", "result", lookups);
        self.counter("commands", "Redis commands", counters.commands.load(Relaxed));
        self.counter("unavailable", "Failed write batches", counters.failed_writes.load(Relaxed));
        self.counter("failed_logins", "Refused credentials", shared.redis.access().failures());
        self.gauge("connections", "Redis connections", counters.connected.load(Relaxed) as u64);
        self.gauge("attached", "Attached processes that hold a promise", status.attached as u64);
        let help = "How long each batch of a connection's writes took";
        self.0.register("write_seconds", help, shared.redis.write_seconds().clone());
        if let expiry @ 1.. = shared.certificate_expiry.load(Relaxed) {
            let help = "When the certificate that clients see runs out";
            self.gauge("certificate_expiry_timestamp_seconds", help, expiry);
        }
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Into<u64>) {
        self.0.register(name, help, ConstGauge::new(value.into() as i64));
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    fn gauges(&mut self, name: &str, help: &str, label: &'static str, values: impl Values) {
        let family = Labelled::<Gauge>::default();
        values.each(|text, value| _ = family.get_or_create(&[(label, text)]).set(value as i64));
        self.0.register(name, help, family);
    }

    fn counters(&mut self, name: &str, help: &str, label: &'static str, values: impl Values) {
        let family = Labelled::<Counter>::default();
        values.each(|text, value| _ = family.get_or_create(&[(label, text)]).inc_by(value));
        self.0.register(name, help, family);
    }
}

/// Values, each with the text of its label.
trait Values {
    fn each(self, take: impl FnMut(String, u64));
}

impl<I: IntoIterator<Item = (L, u64)>, L: ToString> Values for I {
    fn each(self, mut take: impl FnMut(String, u64)) {
        self.into_iter().for_each(|(label, value)| take(label.to_string(), value));
    }
}
