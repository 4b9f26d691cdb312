//! `trilease call`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use redis::Value;

use super::target::{Target, describe};

/// Send one Redis command, and print the reply.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// The command and its arguments, such as `SET price 42`.
    #[arg(
        required = true,
        trailing_var_arg = true,
        allow_hyphen_values = true,
        value_name = "WORD"
    )]
    words: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut command = redis::Cmd::new();
    for word in &args.words {
        command.arg(word.as_bytes());
    }
    let reply: Value =
        command.query(&mut args.target.connect()?).map_err(|error| anyhow!(describe(&error)))?;
    let mut text = Vec::new();
    render(&reply, &mut text)?;
    let mut out = io::stdout().lock();
    if out.is_terminal() {
        text = for_terminal(&text).into_bytes();
    }
    match out.write_all(&text) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// One value a line, with its bytes as they are.
fn render(value: &Value, out: &mut Vec<u8>) -> anyhow::Result<()> {
    match value {
        Value::Array(items) | Value::Set(items) => {
            return items.iter().try_for_each(|item| render(item, out));
        }
        Value::Map(pairs) => {
            return pairs
                .iter()
                .flat_map(|(key, value)| [key, value])
                .try_for_each(|item| render(item, out));
        }
        Value::ServerError(error) => bail!("{error}"),
        Value::BulkString(bytes) => out.extend(bytes),
        Value::SimpleString(text) | Value::VerbatimString { text, .. } => {
            out.extend(text.as_bytes())
        }
        Value::Int(number) => write!(out, "{number}")?,
        Value::Okay => out.extend(b"OK"),
        Value::Nil => out.extend(b"(nil)"),
        other => write!(out, "{other:?}")?,
    }
    out.push(b'\n');
    Ok(())
}

/// A stored value must not be able to drive the terminal.
fn for_terminal(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let visible = |c: char| {
        if c.is_control() && !matches!(c, '\n' | '\t') {
            c.escape_default().to_string()
        } else {
            c.to_string()
        }
    };
    text.chars().map(visible).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_terminal_gets_no_control_characters() {
        assert_eq!(super::for_terminal("é\x1b[2J\r\n\rb".as_bytes()), "é\\u{1b}[2J\n\\rb");
    }
}
