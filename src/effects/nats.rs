//! NATS JetStream as the broker.
//!
//! A claim is a message on the stream's `fence` subject. Each later message names the id of the one
//! before it, and JetStream refuses it unless that is still the stream's last. So many messages can
//! be in flight, none is stored after one that was lost, and a new claim ends every older one.

use async_nats::ConnectOptions;
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{Config, LastRawMessageErrorKind, Stream};
use async_nats::jetstream::{self, Context};
use futures_util::future::BoxFuture;
use trilease_cluster::effects::{Broker, Claim, Fence, Held, Trouble};
use trilease_cluster::host::Host;
use trilease_ledger::events::{BrokerAddress, CloudEvent};
use uuid::Uuid;

use super::Credential;

pub(super) struct Nats {
    pub credential: Credential,
    pub host: Host,
}

struct Claimed {
    context: Context,
    stream: Stream,
    name: String,
    /// With `sent`, it makes the id of the last message.
    id: Uuid,
    sent: u64,
}

impl Nats {
    async fn connect(&self, url: String) -> Result<Context, Trouble> {
        let (credential, to) = (self.credential.clone(), url.clone());
        let read = tokio::task::spawn_blocking(move || credential.for_url(&to));
        let options = match read.await.map_err(Trouble::of)?? {
            None => ConnectOptions::new(),
            Some(text) => match text.trim().split_once(':') {
                Some((user, password)) => {
                    ConnectOptions::with_user_and_password(user.into(), password.into())
                }
                None => ConnectOptions::with_token(text.trim().into()),
            },
        };
        // The client takes the process's provider, which may have been chosen already.
        drop((*self.host.crypto).clone().install_default());
        // Only the administrator's address gets the credential, and the publisher does the retrying.
        let options = options.name("trilease").ignore_discovered_servers().max_reconnects(1);
        let client = options.connect(&url).await;
        Ok(jetstream::new(client.map_err(|error| Trouble(format!("cannot connect: {error}")))?))
    }
}

impl Broker for Nats {
    fn claim(
        &self,
        BrokerAddress { url, stream: name }: BrokerAddress,
        fence: Fence,
    ) -> BoxFuture<'_, Result<Box<dyn Claim>, Trouble>> {
        Box::pin(async move {
            let context = self.connect(url).await?;
            let subjects = vec![format!("{name}.>")];
            let config = Config { name: name.clone(), subjects, ..Config::default() };
            let stream = context.get_or_create_stream(config).await;
            let stream = stream.map_err(|error| Trouble(format!("JetStream's stream: {error}")))?;
            let claimed = Claimed { context, stream, name, id: self.host.new_id(), sent: 0 };
            claimed.put_up(fence).await?;
            Ok(Box::new(claimed) as _)
        })
    }
}

impl Claimed {
    async fn put_up(&self, fence: Fence) -> Result<(), Trouble> {
        let subject = format!("{}.fence", self.name);
        let last = self.last_on(&subject).await?;
        if let Some(last) = &last {
            let foreign = |_| Trouble(format!("the last message on {subject} is not Trilease's"));
            fence.check_succeeds(serde_json::from_slice(&last.payload).map_err(foreign)?)?;
        }
        let message = PublishMessage::build()
            .payload(serde_json::to_vec(&fence).map_err(Trouble::of)?.into())
            .message_id(self.last_id())
            .expected_stream(&self.name)
            .expected_last_subject_sequence(last.map_or(0, |last| last.sequence));
        let sent = self.context.send_publish(subject, message).await.map_err(Trouble::of)?;
        sent.await.map(drop).map_err(Trouble::of)
    }

    async fn last_on(&self, subject: &str) -> Result<Option<StreamMessage>, Trouble> {
        match self.stream.get_last_raw_message_by_subject(subject).await {
            Ok(message) => Ok(Some(message)),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(Trouble::of(error)),
        }
    }

    fn last_id(&self) -> String {
        format!("{}-{}", self.id.simple(), self.sent)
    }

    fn subject(&self, tenant: &str, shard: impl std::fmt::Display) -> String {
        format!("{}.events.{}.{shard}", self.name, CloudEvent::escape(tenant))
    }
}

impl Claim for Claimed {
    fn last<'a>(&'a mut self, tenant: &'a str, shard: u16) -> BoxFuture<'a, Result<Held, Trouble>> {
        Box::pin(async move {
            let discarded = self.stream.cached_info().state.first_sequence > 1;
            Ok(match self.last_on(&self.subject(tenant, shard)).await? {
                Some(message) => Held::Event(message.payload.into()),
                None if discarded => Held::Discarded,
                None => Held::Nothing,
            })
        })
    }

    fn publish<'a>(&'a mut self, events: &'a [CloudEvent]) -> BoxFuture<'a, Result<(), Trouble>> {
        Box::pin(async move {
            let mut acknowledgements = Vec::with_capacity(events.len());
            for event in events {
                let before = self.last_id();
                self.sent += 1;
                let message = PublishMessage::build()
                    .payload(event.to_json().into())
                    .header("Content-Type", CloudEvent::CONTENT_TYPE)
                    .message_id(self.last_id())
                    .expected_last_message_id(before);
                let data = &event.data().data;
                let subject = self.subject(&data.tenant_id, &data.logical_shard_id);
                let sent = self.context.send_publish(subject, message).await;
                acknowledgements.push(sent.map_err(Trouble::of)?);
            }
            for acknowledgement in acknowledgements {
                acknowledgement.await.map_err(Trouble::of)?;
            }
            Ok(())
        })
    }
}
