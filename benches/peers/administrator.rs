//! A new cluster, with an administrator's ways into it.

use std::ops::Range;
use std::process::{Command, Stdio};

use anyhow::ensure;
use serde::de::DeserializeOwned;

use crate::Method;
use crate::http1::Http1;
use crate::system::System;

pub struct Administrator<'a> {
    method: &'a Method,
    pub system: System,
    pub http: Http1,
}

impl<'a> Administrator<'a> {
    pub async fn of_new_cluster(method: &'a Method) -> anyhow::Result<Self> {
        let system = System::trilease(method).await?;
        let http = Http1::connect(system.http(0), system.token()?.expose()).await?;
        Ok(Self { method, system, http })
    }

    pub async fn get<T: DeserializeOwned>(&mut self, request: &str) -> anyhow::Result<T> {
        Ok(serde_json::from_slice(self.http.call(request, b"", 200).await?)?)
    }

    /// Runs the command, away from the thread that the stand-in CDN needs.
    pub async fn run(&self, words: &str) -> anyhow::Result<()> {
        let mut command = Command::new(&self.method.trilease);
        let (name, rest) = words.split_once(' ').unwrap_or((words, ""));
        command.args([name, "--dir"]).arg(self.system.directory.path()).args(rest.split(' '));
        let status = tokio::task::spawn_blocking(move || command.stdout(Stdio::null()).status());
        ensure!(status.await??.success(), "`trilease {name}` failed");
        Ok(())
    }

    /// Sets the keys `page:N`, in one transaction.
    pub fn change(&self, keys: Range<u64>) -> anyhow::Result<()> {
        let mut redis = redis::Client::open(format!("redis://{}", self.system.addresses[0]))?;
        let pairs = Vec::from_iter(keys.map(|key| (format!("page:{key}"), 1)));
        Ok(redis::cmd("MSET").arg(pairs).exec(&mut redis)?)
    }
}
