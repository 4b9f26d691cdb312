//! Typed access to the keyspace from a silo's own process.

use std::fmt;
use std::time::Duration;

use redis::FromRedisValue;
use serde::Serialize;
use serde::de::DeserializeOwned;
use trilease_cluster::Unavailable;
use trilease_keyspace::limits::MAX_VALUE;
use trilease_keyspace::{Command, Request};
use trilease_server::RedisServer;

/// The replicated keys, with no connection in between. Reads are local while the silo is hot, and
/// all calls are linearizable with those of Redis clients. Typed values are stored as JSON.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let directory = tempfile::tempdir()?;
/// let [here, there, _] = trilease::Silo::start_local(&directory).await?;
/// here.keys().set("primes", &[2, 3, 5], None).await?;
/// assert_eq!(there.keys().get("primes").await?, Some(vec![2, 3, 5]));
/// assert_eq!(there.keys().increment("visits", 2).await?, 2);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Keys(pub(crate) RedisServer);

/// Why a call on [`Keys`] failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeysError {
    /// The cluster did not answer. The cause says whether a write may have taken effect.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// The command was refused, with the error that a Redis client would get, and had no effect.
    #[error("{0}")]
    Refused(String),
    /// The value is not the JSON form of the type.
    #[error("the value does not fit its type: {0}")]
    Json(#[from] serde_json::Error),
}

impl Keys {
    /// The value at `key`.
    pub async fn get<V: DeserializeOwned>(
        &self,
        key: impl AsRef<[u8]>,
    ) -> Result<Option<V>, KeysError> {
        Ok(self.get_bytes(key).await?.map(|json| serde_json::from_slice(&json)).transpose()?)
    }

    /// The bytes at `key`, whoever wrote them.
    pub async fn get_bytes(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>, KeysError> {
        self.call("get", &[key.as_ref()]).await
    }

    /// Stores `value`, for good or for a time to live, which is rounded up to a millisecond.
    pub async fn set(
        &self,
        key: impl AsRef<[u8]>,
        value: &(impl Serialize + ?Sized),
        time_to_live: Option<Duration>,
    ) -> Result<(), KeysError> {
        self.set_bytes(key, &serde_json::to_vec(value)?, time_to_live).await
    }

    /// As [`set`](Self::set), for bytes as they are.
    pub async fn set_bytes(
        &self,
        key: impl AsRef<[u8]>,
        value: &[u8],
        time_to_live: Option<Duration>,
    ) -> Result<(), KeysError> {
        match time_to_live.map(|span| span.as_nanos().div_ceil(1_000_000).to_string()) {
            Some(ms) => self.call("set", &[key.as_ref(), value, b"px", ms.as_bytes()]).await,
            None => self.call("set", &[key.as_ref(), value]).await,
        }
    }

    /// Removes `key`, and says whether it was there.
    pub async fn delete(&self, key: impl AsRef<[u8]>) -> Result<bool, KeysError> {
        self.call("del", &[key.as_ref()]).await
    }

    /// Adds to the integer at `key`, which starts at zero, and gives the sum.
    pub async fn increment(&self, key: impl AsRef<[u8]>, by: i64) -> Result<i64, KeysError> {
        self.call("incrby", &[key.as_ref(), by.to_string().as_bytes()]).await
    }

    async fn call<T: FromRedisValue>(&self, name: &str, args: &[&[u8]]) -> Result<T, KeysError> {
        if args.iter().any(|arg| arg.len() > MAX_VALUE) {
            return Err(KeysError::Refused(format!("ERR a string has over {MAX_VALUE} bytes")));
        }
        let command = Command::named(name.as_bytes()).expect("every name above is in the table");
        let request = Request::from_iter(args.iter().copied());
        let reply = self.0.call(command, request.args()).await?;
        if let Some(error) = reply.strip_prefix(b"-") {
            return Err(KeysError::Refused(String::from_utf8_lossy(error.trim_ascii_end()).into()));
        }
        let value =
            redis::parse_redis_value(&reply).and_then(|value| Ok(T::from_redis_value(value)?));
        value.map_err(|error| KeysError::Refused(error.to_string()))
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").finish_non_exhaustive()
    }
}
