//! A network namespace that can reach a few ports of ours, and that nothing can reach.

use std::{
    io,
    net::{Shutdown, TcpStream},
    os::unix::net::{UnixListener, UnixStream},
    process::Command,
    thread,
};

use tempfile::TempDir;

use crate::{
    checkout,
    process::{Process, Run, command},
    temp_dir,
};

pub struct OneWayNetwork {
    holder: Process,
    _doors: TempDir,
}

impl OneWayNetwork {
    /// Each of `ways_out` is a loopback address that means the same inside.
    pub fn new(ways_out: &[&str]) -> Self {
        let doors = temp_dir();
        let mut holder = command("unshare");
        holder.words("--map-root-user --net python3").arg(checkout("scripts/one_way_network.py"));
        for address in ways_out {
            let door = doors.path().join(address.rsplit(':').next().unwrap());
            let (listener, address) = (UnixListener::bind(&door).unwrap(), address.to_string());
            thread::spawn(move || {
                for inner in listener.incoming().flatten() {
                    let _ = let_out(inner, &address);
                }
            });
            holder.arg(door);
        }
        let holder = holder.background();
        holder.wait_for_log("open");
        Self { holder, _doors: doors }
    }

    /// The same command, to be run inside.
    pub fn enter(&self, outside: &Command) -> Command {
        let mut inside = command("nsenter");
        inside.words(&format!("--user --net --preserve-credentials --target {}", self.holder.id()));
        inside.arg(outside.get_program()).args(outside.get_args());
        inside.envs(outside.get_envs().filter_map(|(name, value)| Some((name, value?))));
        inside
    }

    /// Those that any program inside listens on, the ways out included.
    pub fn listening_ports(&self) -> Vec<u16> {
        let mut ports = Vec::new();
        for table in ["tcp", "tcp6"] {
            let path = format!("/proc/{}/net/{table}", self.holder.id());
            for line in std::fs::read_to_string(path).unwrap_or_default().lines() {
                if let [_, local, _, "0A", ..] = line.split_whitespace().collect::<Vec<_>>()[..] {
                    ports.push(u16::from_str_radix(local.rsplit(':').next().unwrap(), 16).unwrap());
                }
            }
        }
        ports.sort_unstable();
        ports
    }
}

fn let_out(inner: UnixStream, address: &str) -> io::Result<()> {
    let outer = TcpStream::connect(address)?;
    outer.set_nodelay(true)?;
    let (inner_copy, outer_copy) = (inner.try_clone()?, outer.try_clone()?);
    thread::spawn(move || {
        let _ = io::copy(&mut &inner, &mut &outer);
        outer.shutdown(Shutdown::Both)
    });
    thread::spawn(move || {
        let _ = io::copy(&mut &outer_copy, &mut &inner_copy);
        inner_copy.shutdown(Shutdown::Both)
    });
    Ok(())
}
