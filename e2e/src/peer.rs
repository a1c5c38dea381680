//! A scripted HTTP/1.1 server, for replies that a real API server cannot be made to give on cue.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use kcm_client::{Client, Config, Pacing};
use serde_json::Value;

use crate::{runtime, wait_for};

/// A server on loopback whose every reply the test writes.
pub struct Peer(TcpListener);

/// A request that waits for its reply. Dropping it closes the connection.
pub struct Call {
    /// The method, path and query.
    pub line: String,
    /// The request's body.
    pub body: Vec<u8>,
    socket: TcpStream,
}

impl Peer {
    /// Starts listening.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("cannot listen");
        listener.set_nonblocking(true).expect("cannot poll");
        Self(listener)
    }

    /// The server's address.
    pub fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().expect("no address"))
    }

    /// A client for this server.
    pub fn client(&self) -> Client {
        let config = Config::anonymous(self.url().parse().expect("invalid URL"));
        Client::new(&config, Pacing::Adaptive, runtime().clone()).expect("cannot build a client")
    }

    /// The next request, if one is waiting.
    pub fn poll(&self) -> Option<Call> {
        let (socket, _) = self.0.accept().ok()?;
        let mut reader = BufReader::new(&socket);
        let head: Vec<_> =
            (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or_default()];
        reader.read_exact(&mut body).ok()?;
        Some(Call { line: head.first()?.trim_end_matches(" HTTP/1.1").to_owned(), body, socket })
    }

    /// Waits for the next request, and checks that its first line has each of `parts`.
    #[track_caller]
    pub fn expect(&self, parts: &[&str]) -> Call {
        let call = wait_for("a request", || self.poll());
        assert!(parts.iter().all(|part| call.line.contains(part)), "expected {parts:?} in {}", call.line);
        call
    }
}

impl Call {
    /// Starts a reply whose body lasts until this is dropped. Each of `headers` ends in CRLF.
    pub fn begin(mut self, code: u16, headers: &str) -> Self {
        self.write(format!("HTTP/1.1 {code} -\r\nconnection: close\r\n{headers}\r\n").as_bytes());
        self
    }

    /// Sends part of the body.
    pub fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).expect("the client has gone");
    }

    /// Sends one JSON value and a newline.
    pub fn send(&mut self, value: &Value) {
        self.write(format!("{value}\n").as_bytes());
    }

    /// Grants a CONNECT request, and carries bytes to and from `address` until either side closes.
    pub fn tunnel_to(mut self, address: &str) {
        let server = TcpStream::connect(address).expect("cannot connect");
        self.write(b"HTTP/1.1 200 OK\r\n\r\n");
        for ends in [[&self.socket, &server], [&server, &self.socket]] {
            let [mut from, mut to] = ends.map(|end| end.try_clone().expect("cannot share a socket"));
            std::thread::spawn(move || {
                drop((std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)))
            });
        }
    }

    /// Sends a whole JSON reply.
    pub fn reply(self, code: u16, body: &Value) {
        self.begin(code, "").send(body);
    }
}
