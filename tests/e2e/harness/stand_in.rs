use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;

/// An HTTP server on a free loopback port, for requests without a body.
pub struct StandIn {
    pub address: SocketAddr,
    heads: Arc<Mutex<Vec<String>>>,
}

impl StandIn {
    /// `answer` takes a request's head, and gives the response from its status code on. Given
    /// `None`, the server is silent until the client gives up.
    pub fn start(answer: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let this = Self { address: listener.local_addr().unwrap(), heads: Arc::default() };
        let shared = Arc::new((answer, Arc::clone(&this.heads)));
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let shared = Arc::clone(&shared);
                thread::spawn(move || {
                    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
                    shared.1.lock().unwrap().push(head.clone());
                    match shared.0(&head) {
                        Some(response) => drop(write!(stream, "HTTP/1.1 {response}")),
                        None => drop(stream.read_to_end(&mut Vec::new())),
                    }
                });
            }
        });
        this
    }

    /// The head of each request so far.
    pub fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }
}
