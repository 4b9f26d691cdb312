//! `trilease wire`: tools for control messages.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use serde::Serialize;
use trilease::directory::read_hex;
use trilease_wire::{Authenticator, Digest, MAX_MESSAGE_BYTES, Message};

/// Room for the hex of two messages at the cap, and as much again for spacing.
const MAX_LINE_BYTES: usize = 8 * MAX_MESSAGE_BYTES;

/// Tools for signed control messages.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Decode and verify messages: hex lines in, JSON lines out.
    ///
    /// Each line of standard input holds one message, or a request and its reply with a space
    /// between them.
    Inspect {
        /// A file that holds the cluster's 32-byte peer key in hex.
        #[arg(long, value_name = "FILE")]
        peer_key_file: PathBuf,
        /// The cluster's scope hash.
        #[arg(long, value_name = "HEX")]
        scope: Digest,
    },
}

/// Runs the command. A verdict of invalid is a result, not a failure.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Command::Inspect { peer_key_file, scope } = args.command;
    let key = read_hex::<32>(&peer_key_file).context("cannot read the peer key")?;
    let authenticator = Authenticator::new(&*key, scope)?;
    match inspect(&authenticator, io::stdin().lock(), io::stdout().lock()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn as_text<R: Read>(input: R, buffer: &mut [u8]) -> io::Result<DecodeReaderBytes<R, &mut [u8]>> {
    DecodeReaderBytesBuilder::new().strip_bom(true).build_with_buffer(input, buffer)
}

fn inspect(
    authenticator: &Authenticator,
    input: impl Read,
    mut output: impl Write,
) -> io::Result<()> {
    let mut buffer = [0; 8192];
    let mut input = BufReader::new(as_text(input, &mut buffer)?);
    let mut line = Vec::new();
    while input.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)? > 0 {
        let verdict = if line.len() == MAX_LINE_BYTES && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            Some(Verdict::invalid("the line is too long to hold two messages of 64 KiB"))
        } else {
            Verdict::of_line(authenticator, &String::from_utf8_lossy(&line))
        };
        if let Some(verdict) = verdict {
            serde_json::to_writer(&mut output, &verdict)?;
            writeln!(output)?;
        }
        line.clear();
    }
    Ok(())
}

#[derive(Serialize)]
struct Verdict {
    valid: bool,
    authentic: bool,
    #[serde(flatten)]
    detail: Detail,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Detail {
    Invalid {
        error: String,
    },
    Message {
        r#type: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        signing_hex: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        request_digest: Option<Digest>,
        fields: Box<Message>,
    },
    Pair {
        matches: bool,
        request: Box<Verdict>,
        reply: Box<Verdict>,
    },
}

impl Verdict {
    /// A blank line has none.
    fn of_line(authenticator: &Authenticator, line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let first = Self::of_message(authenticator, words.next()?);
        Some(match (words.next(), words.next()) {
            (None, _) => first,
            (Some(reply), None) => Self::of_pair(first, Self::of_message(authenticator, reply)),
            _ => Self::invalid("a line holds one message, or a request and its reply"),
        })
    }

    fn of_message(authenticator: &Authenticator, word: &str) -> Self {
        match hex::decode(word).as_deref().map(Message::decode) {
            Err(error) => Self::invalid(format!("not hex: {error}")),
            Ok(Err(error)) => Self::invalid(error.to_string()),
            Ok(Ok(message)) => Self {
                valid: true,
                authentic: message.is_authentic(authenticator),
                detail: Detail::Message {
                    r#type: message.name(),
                    signing_hex: message.signing_bytes().map(hex::encode),
                    request_digest: message.request_digest(),
                    fields: Box::new(message),
                },
            },
        }
    }

    fn of_pair(request: Self, reply: Self) -> Self {
        let matches = match (&request.detail, &reply.detail) {
            (Detail::Message { fields: request, .. }, Detail::Message { fields: reply, .. }) => {
                request.is_answered_by(reply)
            }
            _ => false,
        };
        Self {
            valid: request.valid && reply.valid,
            authentic: request.authentic && reply.authentic,
            detail: Detail::Pair { matches, request: Box::new(request), reply: Box::new(reply) },
        }
    }

    fn invalid(error: impl Into<String>) -> Self {
        Self { valid: false, authentic: false, detail: Detail::Invalid { error: error.into() } }
    }
}
