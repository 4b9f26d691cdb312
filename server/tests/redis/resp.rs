//! A client that shows exactly what the server sent.

use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::PATIENCE;

/// A reply, with the byte that gave its type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Line(char, String),
    Bulk(char, Vec<u8>),
    List(char, Vec<Value>),
}

impl Value {
    pub fn items(&self) -> &[Self] {
        let Self::List(_, items) = self else { panic!("not a list: {self}") };
        items
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line('$' | '*' | '_', _) => f.write_str("nil"),
            Self::Line('-', text) => write!(f, "-{text}"),
            Self::Line(_, text) => f.write_str(text),
            Self::Bulk(_, bytes) => f.write_str(&String::from_utf8_lossy(bytes)),
            Self::List(kind, items) => {
                let items: Vec<_> = items.iter().map(Self::to_string).collect();
                write!(f, "{}[{}]", if *kind == '>' { ">" } else { "" }, items.join(" "))
            }
        }
    }
}

pub struct Client(BufReader<TcpStream>);

pub fn encode<W: AsRef<[u8]>>(words: impl IntoIterator<Item = W>) -> Vec<u8> {
    let words: Vec<W> = words.into_iter().collect();
    let mut bytes = format!("*{}\r\n", words.len()).into_bytes();
    for word in words.iter().map(W::as_ref) {
        bytes.extend_from_slice(
            &[format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat(),
        );
    }
    bytes
}

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    /// Sends commands, separated by semicolons, in one write, and counts them.
    pub fn send(&mut self, commands: &str) -> usize {
        let requests: Vec<_> =
            commands.split(';').map(|line| encode(line.split_whitespace())).collect();
        self.send_bytes(&requests.concat());
        requests.len()
    }

    /// Sends commands, and gives their replies and any pushes among them, separated by semicolons.
    pub fn call(&mut self, commands: &str) -> String {
        let (mut missing, mut replies) = (self.send(commands), Vec::new());
        while missing > 0 {
            let reply = self.read();
            missing -= usize::from(!matches!(reply, Value::List('>', _)));
            replies.push(reply.to_string());
        }
        replies.join("; ")
    }

    pub fn read(&mut self) -> Value {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).unwrap();
        let line =
            String::from_utf8_lossy(line.strip_suffix(b"\r\n").expect("the connection ended"));
        let (kind, text) = (char::from(line.as_bytes()[0]), &line[1..]);
        match (kind, text.parse::<usize>()) {
            ('$' | '=', Ok(len)) => {
                let mut bytes = vec![0; len + 2];
                self.0.read_exact(&mut bytes).unwrap();
                assert_eq!(bytes.split_off(len), b"\r\n");
                Value::Bulk(kind, bytes)
            }
            ('*' | '~' | '>' | '%', Ok(len)) => {
                Value::List(kind, (0..len << u8::from(kind == '%')).map(|_| self.read()).collect())
            }
            _ => Value::Line(kind, text.to_owned()),
        }
    }

    /// All that the server sends before it ends the connection.
    pub fn rest(mut self) -> String {
        let mut rest = String::new();
        if let Err(error) = self.0.read_to_string(&mut rest) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
        }
        rest
    }

    /// One line of `INFO`.
    pub fn info(&mut self, name: &str) -> String {
        let info = self.call("info");
        let line = info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        line.unwrap_or_else(|| panic!("no {name} in {info}")).to_owned()
    }

    pub fn count(&mut self, name: &str) -> u64 {
        self.info(name).parse().unwrap()
    }
}
