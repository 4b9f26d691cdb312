//! Distance between silos: a UDP relay on loopback that holds each datagram for a while.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// How often an idle thread looks whether the relay has been dropped.
const LOOK_EVERY: Duration = Duration::from_millis(200);

pub struct Relay {
    pub address: SocketAddr,
    _alive: Arc<()>,
}

struct Datagram {
    arrived: Instant,
    through: Arc<UdpSocket>,
    to: SocketAddr,
    bytes: Vec<u8>,
}

fn bind() -> io::Result<Arc<UdpSocket>> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket.set_read_timeout(Some(LOOK_EVERY))?;
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 8 << 20)?;
    Ok(Arc::new(socket))
}

/// Hands each datagram to `take` on a thread of its own, until the relay is dropped.
fn listen(
    socket: Arc<UdpSocket>,
    alive: Weak<()>,
    mut take: impl FnMut(SocketAddr, Vec<u8>) + Send + 'static,
) {
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while alive.strong_count() > 0 {
            if let Ok((length, from)) = socket.recv_from(&mut buffer) {
                take(from, buffer[..length].to_vec());
            }
        }
    });
}

impl Relay {
    /// Stands in front of `target`, and delays each direction by `delay`.
    pub fn start(target: SocketAddr, delay: Duration) -> io::Result<Self> {
        let (front, guard) = (bind()?, Arc::new(()));
        let (address, alive) = (front.local_addr()?, Arc::downgrade(&guard));
        let (queue, held) = mpsc::channel::<Datagram>();
        thread::spawn(move || {
            for Datagram { arrived, through, to, bytes } in held {
                thread::sleep(delay.saturating_sub(arrived.elapsed()));
                drop(through.send_to(&bytes, to));
            }
        });
        let hold = move |through: &Arc<UdpSocket>, to, bytes| {
            drop(queue.send(Datagram {
                arrived: Instant::now(),
                through: Arc::clone(through),
                to,
                bytes,
            }));
        };
        let mut backs = HashMap::new();
        listen(Arc::clone(&front), alive.clone(), move |caller, bytes| {
            let back = backs.entry(caller).or_insert_with(|| {
                let (front, hold) = (Arc::clone(&front), hold.clone());
                bind().inspect(|back| {
                    listen(Arc::clone(back), alive.clone(), move |_, bytes| {
                        hold(&front, caller, bytes)
                    })
                })
            });
            if let Ok(back) = back {
                hold(back, target, bytes);
            }
        });
        Ok(Self { address, _alive: guard })
    }
}
