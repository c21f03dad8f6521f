//! The HTTP endpoint: one thread, and a bound on what each client can hold.
//!
//! General servers spend a thread or an unbounded buffer on each connection. Here a client gets a
//! fixed buffer, a deadline, and a shared reference to a page that is already rendered.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::http::{self, Page, Reply};

/// The oldest connection makes room for a new one, so idle clients cannot shut a scraper out.
const MAX_CONNECTIONS: usize = 32;
const PATIENCE: Duration = Duration::from_secs(10);

/// Answers each request with `route(path)` until the process ends.
pub fn spawn(
    listener: TcpListener,
    route: impl Fn(&str) -> Page + Send + 'static,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let thread = thread::Builder::new().name("memlens-http".into());
    thread.spawn(move || serve(&listener, &route)).map(drop)
}

fn serve(listener: &TcpListener, route: &dyn Fn(&str) -> Page) {
    let mut connections = VecDeque::new();
    loop {
        wait(listener, &connections);
        connections.retain_mut(|connection: &mut Connection| {
            let outcome = connection.advance(route);
            let blocked = outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
            blocked && Instant::now() < connection.deadline
        });
        match listener.accept() {
            Ok((stream, _)) => {
                if connections.len() == MAX_CONNECTIONS {
                    connections.pop_front();
                }
                connections.extend(Connection::new(stream).ok());
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // Out of descriptors, the listener stays readable and the loop would spin.
            Err(_) => thread::sleep(Duration::from_millis(100)),
        }
    }
}

fn wait(listener: &TcpListener, connections: &VecDeque<Connection>) {
    let mut watched = vec![PollFd::new(listener, PollFlags::IN)];
    watched.extend(connections.iter().map(|connection| {
        let flags = match connection.phase {
            Phase::Replying { .. } => PollFlags::OUT,
            Phase::Reading(_) | Phase::Closing => PollFlags::IN,
        };
        PollFd::new(&connection.stream, flags)
    }));
    let timeout = connections.front().and_then(|oldest| {
        Timespec::try_from(oldest.deadline.saturating_duration_since(Instant::now())).ok()
    });
    // An interrupted wait only costs the caller one idle round.
    poll(&mut watched, timeout.as_ref()).ok();
}

struct Connection {
    stream: TcpStream,
    deadline: Instant,
    phase: Phase,
}

enum Phase {
    Reading(Vec<u8>),
    Replying {
        reply: Reply,
        sent: usize,
    },
    /// Closing with input unread resets the connection, which can discard the reply.
    Closing,
}

impl Connection {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self {
            stream,
            deadline: Instant::now() + PATIENCE,
            phase: Phase::Reading(Vec::new()),
        })
    }

    /// Works until the exchange is over, or fails with `WouldBlock` to be called again.
    fn advance(&mut self, route: &dyn Fn(&str) -> Page) -> io::Result<()> {
        let mut chunk = [0; 2048];
        loop {
            match &mut self.phase {
                Phase::Reading(request) => {
                    let length = self.stream.read(&mut chunk)?;
                    if length == 0 {
                        return Ok(());
                    }
                    request.extend_from_slice(&chunk[..length]);
                    if let Some(reply) = http::answer(request, route) {
                        self.phase = Phase::Replying { reply, sent: 0 };
                    }
                }
                Phase::Replying {
                    reply: Reply { head, body },
                    sent,
                } => {
                    let mut parts = [head.as_bytes(), body].map(IoSlice::new);
                    let mut unsent = &mut parts[..];
                    IoSlice::advance_slices(&mut unsent, *sent);
                    *sent += self.stream.write_vectored(unsent)?;
                    if *sent == head.len() + body.len() {
                        self.stream.shutdown(std::net::Shutdown::Write)?;
                        self.phase = Phase::Closing;
                    }
                }
                Phase::Closing => {
                    return match self.stream.read(&mut chunk)? {
                        0 => Ok(()),
                        // One chunk a round, so that a talkative client starves nobody.
                        _ => Err(ErrorKind::WouldBlock.into()),
                    };
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;
    use crate::metrics::http::Status;

    /// More than the kernel buffers for a client that does not read.
    const LARGE: usize = 16 << 20;

    fn start() -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let large = Page::plain(Status::Ok, &"x".repeat(LARGE - 1));
        let route = move |path: &str| match path {
            "/large" => large.clone(),
            _ => Page::plain(Status::Ok, path),
        };
        spawn(listener, route).unwrap();
        address
    }

    fn send(address: SocketAddr, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    fn exchange(address: SocketAddr, request: &str) -> String {
        io::read_to_string(send(address, request)).unwrap()
    }

    #[test]
    fn requests_get_their_status_and_body() {
        let address = start();
        let endless = format!("GET / HTTP/1.1\r\nX: {}", "y".repeat(20_000));
        for (request, status, ending) in [
            (
                "GET /a?b=c HTTP/1.1\r\nhost: h\r\n\r\n",
                "200",
                "\r\n\r\n/a\n",
            ),
            (
                "GET http://h:1/a HTTP/1.1\r\nHost: h\r\n\r\n",
                "200",
                "\r\n\r\n/a\n",
            ),
            ("GET /a HTTP/1.1\r\n\r\n", "400", "Host header\n"),
            ("HEAD /a HTTP/1.0\r\n\r\n", "200", "close\r\n\r\n"),
            ("POST /a HTTP/1.0\r\n\r\nbody", "405", "use GET\n"),
            ("\x16\x03\x01\r\n\r\n", "400", "\n"),
            (&endless, "431", "too large\n"),
        ] {
            let reply = exchange(address, request);
            assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{reply}");
            assert!(
                reply.ends_with(ending) && reply.contains(" GMT\r\n"),
                "{reply}"
            );
        }
    }

    #[test]
    fn a_page_is_compressed_only_for_a_client_that_accepts_it() {
        let address = start();
        for (accepted, is_compressed) in [
            ("gzip", true),
            ("br, GZIP;q=0.5", true),
            ("gzip; q=0.0, identity", false),
            ("zstd", false),
        ] {
            let request = format!("GET /a HTTP/1.0\r\nAccept-Encoding: {accepted}\r\n\r\n");
            let mut reply = Vec::new();
            send(address, &request).read_to_end(&mut reply).unwrap();
            let end = reply.windows(4).position(|it| it == b"\r\n\r\n").unwrap();
            let (head, body) = (str::from_utf8(&reply[..end]).unwrap(), &reply[end + 4..]);
            assert_eq!(head.contains("Content-Encoding: gzip"), is_compressed);
            let text = match is_compressed {
                true => io::read_to_string(flate2::read::GzDecoder::new(body)),
                false => io::read_to_string(body),
            };
            assert_eq!(text.unwrap(), "/a\n");
        }
    }

    #[test]
    fn stalled_clients_neither_pile_up_nor_block_others() {
        let address = start();
        let silent = send(address, "GET /lar");
        let _not_reading: Vec<_> = (0..MAX_CONNECTIONS)
            .map(|_| send(address, "GET /large HTTP/1.0\r\n\r\n"))
            .collect();
        let reply = exchange(address, "GET /large HTTP/1.0\r\n\r\n");
        assert_eq!(reply.split_once("\r\n\r\n").unwrap().1.len(), LARGE);
        assert_eq!(io::read_to_string(silent).unwrap(), "");
    }
}
