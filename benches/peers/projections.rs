//! Key history, its rebuild and erasure, at two sizes of the audit tenant.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;
use trilease::ledger::{Appended, Content, ProjectionState};

use crate::Method;
use crate::administrator::Administrator;
use crate::load::median;
use crate::report::{Report, count, rate};

const CHANGES: [u64; 2] = [50_000, 500_000];
const BATCH: u64 = 1000;
const QUERIES: u64 = 101;
const SECRET: &[u8] = b"a content that is to be erased";

pub async fn at_two_sizes(method: &Method, report: &mut Report) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    for size in CHANGES {
        let mut admin = Administrator::of_new_cluster(method).await?;
        let row = [history(&mut admin, size).await?, erasure(&mut admin).await?].concat();
        rows.push(row);
    }
    let header = [
        "audited changes",
        "recorded",
        "a key's history",
        "rebuilt",
        "erase",
        "gone from all files",
    ];
    report.table("projection-sizes", &header, &rows);
    Ok(())
}

async fn history(admin: &mut Administrator<'_>, size: u64) -> anyhow::Result<Vec<String>> {
    admin.run("policy set --audit page:").await?;
    let start = Instant::now();
    (0..size).step_by(BATCH as usize).try_for_each(|first| admin.change(first..first + BATCH))?;
    let state: ProjectionState = admin.get("GET /v1/projections/key-history").await?;
    ensure!(state.records.0 >= size, "key history lacks changes");
    let recorded = rate(size, start);

    let mut times = Vec::new();
    for key in (0..QUERIES).map(|query| query * size / QUERIES) {
        let start = Instant::now();
        let page: serde_json::Value = admin.get(&format!("GET /v1/history?key=page:{key}")).await?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
        ensure!(page["items"][0].is_object(), "a key has no history");
    }

    let start = Instant::now();
    admin.run("ledger projection rebuild").await?;
    Ok(vec![count(size as f64), recorded, format!("{:.2} ms", median(times)), rate(size, start)])
}

async fn erasure(admin: &mut Administrator<'_>) -> anyhow::Result<Vec<String>> {
    let content = Content::from(SECRET.to_vec());
    let append = json!({ "idempotencyKey": "k", "streamId": "s", "expectedStreamSequence": "0", "content": content });
    let reply = admin.http.call("POST /v1/records", append.to_string().as_bytes(), 201).await?;
    let id = serde_json::from_slice::<Appended>(reply)?.signed.receipt.body.record_id;
    let root = admin.system.directory.path();
    ensure!(holds_secret(root)?, "the search does not find what is there");

    let (request, start) = (format!("POST /v1/records/{id}/erasure"), Instant::now());
    admin.http.call(&request, br#"{"reason":"a benchmark"}"#, 200).await?;
    let answered = start.elapsed().as_secs_f64() * 1e3;
    // A file that vanishes under the search fails it, and it begins again.
    loop {
        let gone = start.elapsed().as_secs_f64();
        if holds_secret(root).is_ok_and(|holds| !holds) {
            return Ok(vec![format!("{answered:.2} ms"), format!("{gone:.1} s")]);
        }
        ensure!(gone < 60.0, "erased content is still in a file");
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

/// Looks at the logs first, since they are small and lose it last.
fn holds_secret(cluster: &Path) -> std::io::Result<bool> {
    let mut files = Vec::new();
    for slot in 0..3 {
        for file in fs::read_dir(cluster.join(format!("silo{slot}/data")))? {
            files.push(file?);
        }
    }
    files.sort_by_key(|file| !file.file_name().as_encoded_bytes().starts_with(b"log"));
    for file in files {
        if memchr::memmem::find(&fs::read(file.path())?, SECRET).is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
