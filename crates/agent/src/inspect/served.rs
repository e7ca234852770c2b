//! Compares what the node's programs serve with their files, and finds what has no file.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use notafter_formats::pem::X509;
use notafter_model::{
    credentials::{Credential, Encoding, Layout, Need, Note, Program, Usage},
    time::Timestamp,
};

use super::{
    arguments::Arguments,
    file::{File, Wanted},
    setup::Setup,
};
use crate::host::{handshake, root::Root};

/// The API server's name for itself, for which it makes a certificate when it starts.
const LOOPBACK_NAME: &str = "apiserver-loopback-client";
/// Kubernetes' programs look at their files at least once a minute.
const RELOAD_TIME: Duration = Duration::from_secs(90);

pub fn compare(root: &Root, setup: &mut Setup, files: &mut Vec<File>, now: Timestamp) {
    for (&program, flags) in &setup.programs {
        if setup.doubtful.contains(&program) {
            continue;
        }
        let Some(address) = address_of(program, flags, setup.layout) else { continue };
        let Some(served) = ask(address, None) else {
            setup.notes.push(Note::NotAnswering);
            continue;
        };
        let in_memory = label_of(root, program, &served, files, now);
        files.extend(in_memory.map(|label| found_at(address, label, served)));
        if program == Program::Apiserver {
            // A server with no such certificate answers with its usual one.
            let is_loopback =
                |own: &X509| String::from_utf8_lossy(&own.subject).contains(LOOPBACK_NAME);
            let loopback = ask(address, Some(LOOPBACK_NAME)).filter(is_loopback);
            files
                .extend(loopback.map(|own| found_at(address, Credential::APISERVER_LOOPBACK, own)));
        }
    }
}

fn ask(address: SocketAddr, name: Option<&'static str>) -> Option<X509> {
    X509::from_der(&handshake::served_certificate(address, name)?)
}

/// The label to report it under, unless a file has it. It marks the file that should have had it.
fn label_of(
    root: &Root,
    program: Program,
    served: &X509,
    files: &mut [File],
    now: Timestamp,
) -> Option<Credential> {
    let is_serving = |credential: Credential| matches!(credential.row().usage, Usage::Serving(_));
    let is_its =
        |credential: Credential| is_serving(credential) && credential.row().user == Some(program);
    let is_in = |file: &File| file.leaf().is_some_and(|leaf| leaf.summary == served.summary);
    let is_mine = |file: &File| {
        // k3s and RKE2 put their supervisor in front of the API server.
        let is_shared = matches!(program, Program::Apiserver | Program::Supervisor)
            && [Credential::APISERVER, Credential::SUPERVISOR_SERVING]
                .contains(&file.finding.credential);
        is_its(file.finding.credential) || is_shared
    };
    if files.iter().any(|file| is_mine(file) && is_in(file)) {
        return None;
    }
    let Some(file) = files.iter_mut().find(|file| is_its(file.finding.credential)) else {
        let own = Credential::ALL.iter().copied().find(|credential| is_its(*credential));
        return Some(own.filter(|own| !own.is_self_rotating()).unwrap_or(Credential::SERVED));
    };
    let is_new = root
        .modified(&file.path)
        .is_some_and(|written| now.since(written).max(written.since(now)) < RELOAD_TIME);
    file.finding.restart_pending = file.leaf().is_some() && !is_new;
    Some(Credential::SERVED)
}

fn found_at(address: SocketAddr, label: Credential, served: X509) -> File {
    let wanted = Wanted::new(label, address.to_string(), Encoding::Pem, Need::Optional);
    File::new(&wanted, Ok(vec![served]))
}

/// Where it listens for TLS, if it does.
fn address_of(program: Program, flags: &Arguments, layout: Layout) -> Option<SocketAddr> {
    let (address_flag, port_flag, default_port) = match program {
        Program::Apiserver => ("bind-address", "secure-port", Some(6443)),
        Program::ControllerManager => ("bind-address", "secure-port", Some(10257)),
        Program::Scheduler => ("bind-address", "secure-port", Some(10259)),
        Program::Supervisor => ("bind-address", "secure-port", None),
        Program::Kubelet => ("address", "port", Some(10250)),
        Program::Etcd => return etcd_address(flags, layout),
        _ => return None,
    };
    let port = flags.text(port_flag).map_or(default_port, |port| port.parse().ok());
    reachable(flags.text(address_flag).unwrap_or("localhost"), port?)
}

fn etcd_address(flags: &Arguments, layout: Layout) -> Option<SocketAddr> {
    let Some(urls) = flags.text("listen-client-urls") else {
        // Left to itself, etcd serves no TLS.
        let is_embedded = matches!(layout, Layout::K3s | Layout::Rke2 | Layout::K0s);
        return reachable("localhost", 2379).filter(|_| is_embedded);
    };
    let addresses = urls.split(',').filter_map(|url| {
        let url: http::Uri = url.trim().parse().ok()?;
        reachable(url.host()?, url.port_u16()?).filter(|_| url.scheme_str() == Some("https"))
    });
    addresses.min_by_key(|address| !address.ip().is_loopback())
}

/// No name is looked up, since it could lead anywhere.
fn reachable(host: &str, port: u16) -> Option<SocketAddr> {
    let ip = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) if !ip.is_unspecified() => ip,
        Err(_) if host != "localhost" => return None,
        _ => Ipv4Addr::LOCALHOST.into(),
    };
    (port != 0).then_some(SocketAddr::new(ip, port))
}
