//! Appends with signed receipts over HTTP: beside etcd's puts, and at two sizes of the ledger.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::time::sleep;
use trilease::ledger::{Appended, Content, Inclusion, LedgerInfo, PublicKey};

use crate::Method;
use crate::http1::Http1;
use crate::load::{Load, Measure, Pairs, Running, Step, VALUE, median};
use crate::report::{Goal, Report, Unit, count};
use crate::system::{System, until};

const CLIENTS: usize = 256;
const BATCH: u64 = 16;
const SIZES: [u64; 2] = [500_000, 5_000_000];

/// One reply in so many is parsed and its signature checked. All of them would take more CPU than
/// the three silos do.
const CHECK_ONE_IN: u32 = 500;

/// A cluster's ledger, and what the load has put into it.
struct Ledger {
    token: String,
    key: PublicKey,
    content: String,
    streams: Cell<u64>,
    records: Cell<u64>,
    /// The ids of the records whose receipts were checked.
    sample: RefCell<Vec<String>>,
}

/// A client that appends to a stream of its own, under random idempotency keys.
struct Writer {
    http: Http1,
    stream: u64,
    sequence: u64,
    body: Vec<u8>,
}

impl Ledger {
    async fn of(system: &System) -> anyhow::Result<Rc<Self>> {
        let token = system.token()?;
        let mut client = Http1::connect(system.http(0), token.expose()).await?;
        let info: LedgerInfo =
            serde_json::from_slice(client.call("GET /v1/ledger", b"", 200).await?)?;
        Ok(Rc::new(Self {
            token: token.expose().to_owned(),
            key: info.store_keys[0],
            content: Content::from(VALUE.to_vec()).to_string(),
            streams: Cell::new(0),
            records: Cell::new(0),
            sample: RefCell::default(),
        }))
    }

    async fn start(self: &Rc<Self>, system: &System, batch: u64) -> anyhow::Result<Running> {
        let mut writers = Vec::new();
        for client in 0..CLIENTS {
            let http = Http1::connect(system.http(client), &self.token).await?;
            let stream = self.streams.replace(self.streams.get() + 1);
            writers.push(Writer { http, stream, sequence: 0, body: Vec::new() });
        }
        let ledger = Rc::clone(self);
        Ok(Running::start(writers, async move |writer: &mut Writer, _: &mut SmallRng| {
            ledger.append(writer, batch).await?;
            Ok(Step { operations: batch, timed: true })
        }))
    }

    async fn append(&self, writer: &mut Writer, batch: u64) -> anyhow::Result<()> {
        let Writer { http, stream, sequence, body } = writer;
        let (request, open, close) = match batch {
            1 => ("POST /v1/records", "", ""),
            _ => ("POST /v1/records:batch", r#"{"records":["#, "]}"),
        };
        body.clear();
        for at in 0..batch {
            let (before, key) = (if at == 0 { open } else { "," }, rand::rng().random::<u64>());
            write!(
                body,
                r#"{before}{{"idempotencyKey":"{key:016x}","streamId":"stream-{stream}","expectedStreamSequence":"{sequence}","content":"{}"}}"#,
                self.content
            )?;
            *sequence += 1;
        }
        body.extend_from_slice(close.as_bytes());
        let reply = http.call(request, body, 201).await?;
        self.records.set(self.records.get() + batch);
        if rand::rng().random_ratio(1, CHECK_ONE_IN) {
            let reply: serde_json::Value = serde_json::from_slice(reply)?;
            let last = if batch == 1 { &reply } else { &reply["items"][batch as usize - 1] };
            let Appended { signed, .. } = serde::Deserialize::deserialize(last)?;
            signed.verify(&self.key)?;
            ensure!(
                signed.receipt.stream_sequence.0 == *sequence,
                "a receipt is for another record"
            );
            self.sample.borrow_mut().push(signed.receipt.body.record_id);
        }
        Ok(())
    }

    /// The median time of an inclusion proof, over records of all ages, each asked for once.
    async fn proof_ms(&self, system: &System) -> anyhow::Result<f64> {
        let mut client = Http1::connect(system.http(0), &self.token).await?;
        client.call("POST /v1/checkpoints", b"", 200).await?;
        let (mut times, sample) = (Vec::new(), self.sample.borrow().clone());
        for id in sample {
            let (request, start) = (format!("GET /v1/records/{id}/inclusion"), Instant::now());
            let reply = client.call(&request, b"", 200).await?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
            serde_json::from_slice::<Inclusion>(reply)?.verify(&self.key)?;
        }
        Ok(median(times))
    }

    /// The time from starting a follower that was killed until it answers a ledger read.
    async fn restart_ms(&self, system: &mut System) -> anyhow::Result<f64> {
        let follower = (system.leader().await? + 1) % 3;
        system.kill(follower);
        let start = Instant::now();
        system.start(follower)?;
        until("restarted", async || {
            let mut client = Http1::connect(system.http(follower), &self.token).await?;
            client.call("GET /v1/ledger", b"", 200).await.map(|_| true)
        })
        .await?;
        let elapsed = start.elapsed();
        system.ready().await?;
        Ok(elapsed.as_secs_f64() * 1e3)
    }
}

pub async fn beside_etcd(method: &Method, report: &mut Report) -> anyhow::Result<()> {
    let (ours, etcd) = (System::trilease(method).await?, System::etcd().await?);
    let (ledger, puts) = (Ledger::of(&ours).await?, Load { keys: 10_000, ..Load::SET });
    let mut rows = Vec::new();
    for (work, batch, goal) in [
        ("append with a signed receipt, 256 clients", 1, 1.0),
        ("the same, in batches of 16", BATCH, 2.0),
    ] {
        let (looks, cold) = (Cell::new(0), Cell::new(0));
        let watch = async || {
            let end = Instant::now() + method.length;
            while Instant::now() < end {
                sleep(Duration::from_millis(20)).await;
                let info = ours.info(looks.replace(looks.get() + 1) % 3).await?;
                cold.set(cold.get() + u32::from(!info.contains("trilease_state:hot")));
            }
            Ok(())
        };
        let pairs = Pairs::take(
            method,
            async || ledger.start(&ours, batch).await?.during(&ours, watch()).await,
            async || puts.measure(method, &etcd, &etcd.addresses).await,
        )
        .await?;
        let rates = pairs.medians(|measure| measure.per_second);
        report.compare(work, "etcd, plain put", rates, Unit::PerSecond, Goal::AtLeast(goal));
        let latency = |share| Unit::Milliseconds.show(pairs.medians(|m| m.latency_ms(share))[0]);
        let cpu = format!("{:.0} µs", 1e6 / pairs.medians(|measure| measure.per_cpu_second)[0]);
        let cold = format!("{} of {}", cold.get(), looks.get());
        rows.push(vec![work.to_owned(), latency(0.5), latency(0.99), cpu, cold]);
    }
    let header =
        ["work", "p50", "p99", "CPU a record, three silos", "looks that found a silo cold"];
    report.table("ledger", &header, &rows);
    Ok(())
}

pub async fn at_two_sizes(method: &Method, report: &mut Report) -> anyhow::Result<()> {
    let mut system = System::trilease(method).await?;
    let ledger = Ledger::of(&system).await?;
    let mut rows = Vec::new();
    for size in SIZES {
        let filled = async {
            while ledger.records.get() < size {
                sleep(Duration::from_millis(10)).await;
            }
            Ok(())
        };
        ledger.start(&system, BATCH).await?.during(&system, filled).await?;
        let data = system.directory.path().join("silo0/data");
        let bytes = |name| std::fs::metadata(data.join(name)).map(|file| file.len() as f64);
        let (snapshot, file, resident) =
            (bytes("snapshot")?, bytes("ledger")? + bytes("ledger-content-0")?, system.resident()?);
        let (proof, restart) =
            (ledger.proof_ms(&system).await?, ledger.restart_ms(&mut system).await?);
        let mut runs: Vec<Measure> = Vec::new();
        for _ in 0..method.rounds {
            runs.push(ledger.start(&system, 1).await?.measure(method.length, &system).await?);
        }
        let middle = |figure: fn(&Measure) -> f64| median(runs.iter().map(figure).collect());
        rows.push(vec![
            count(size as f64),
            Unit::PerSecond.show(middle(|run| run.per_second)),
            format!("{:.0} µs", 1e6 / middle(|run| run.per_cpu_second)),
            Unit::Milliseconds.show(middle(|run| run.latency_ms(0.99))),
            format!("{proof:.2} ms"),
            Unit::Megabytes.show(resident as f64 / 1e6),
            Unit::Milliseconds.show(restart),
            format!("{} B", count(snapshot)),
            Unit::Megabytes.show(file / 1e6),
        ]);
    }
    let header = [
        "records",
        "appends",
        "CPU an append",
        "append p99",
        "inclusion proof",
        "memory",
        "restart after kill -9",
        "snapshot",
        "ledger files",
    ];
    report.table("ledger-sizes", &header, &rows);
    Ok(())
}
