//! A TCP proxy that can swallow its connections.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    thread,
};

pub struct Proxy {
    pub port: u16,
    /// Odd while it is a black hole. A connection works only in the era that it was made in.
    era: Arc<AtomicU64>,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        Self::listening_on(0, &[target])
    }

    /// Each connection goes to the first of `targets` that takes it.
    pub fn listening_on(port: u16, targets: &[u16]) -> Self {
        let on_loopback = |port: &u16| SocketAddr::from(([127, 0, 0, 1], *port));
        let targets: Vec<_> = targets.iter().map(on_loopback).collect();
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), era: Arc::default() };
        let era = proxy.era.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&targets[..]) else { continue };
                let born = era.load(SeqCst) & !1;
                for (from, to) in
                    [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
                {
                    let era = era.clone();
                    thread::spawn(move || pump(from, to, || era.load(SeqCst) == born));
                }
            }
        });
        proxy
    }

    /// Connections that were swallowed stay so, with no reset, as behind a firewall that forgot them.
    pub fn swallow(&self, on: bool) {
        self.era.fetch_add((self.era.load(SeqCst) % 2 != u64::from(on)).into(), SeqCst);
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, works: impl Fn() -> bool) {
    let (mut buffer, _) = ([0; 16 << 10], to.set_nodelay(true));
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if works() && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    if works() {
        let _ = to.shutdown(Shutdown::Both);
    }
}
