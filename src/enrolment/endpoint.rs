//! Where a node may ask to be called, since the controller will connect to whatever it names.

use std::net::IpAddr;

use ipnet::IpNet;
use notafter_model::fleet::names::Address;
use notafter_proto as pb;
use tonic::Status;

/// `peer` is where the call came from, which is always allowed. Any other host must be in `allowed`,
/// or with no such list, be no address that only means something on this machine or its link.
pub fn address(
    endpoint: Option<pb::AgentEndpoint>,
    peer: IpAddr,
    allowed: Option<&[IpNet]>,
) -> Result<Address, Status> {
    let pb::AgentEndpoint { host, port, dials_out } = endpoint.unwrap_or_default();
    if dials_out {
        return Ok(Address::dial_out());
    }
    let port = u16::try_from(port).ok().filter(|port| *port > 0);
    let port =
        port.ok_or_else(|| Status::invalid_argument("give the agent's port, from 1 to 65535"))?;
    let host = host.trim().trim_start_matches('[').trim_end_matches(']');
    let outside = || {
        Status::permission_denied(
            "the controller may not call that address; give this node's own IP address, \
             or see tenants.discovery.allowedNetworks",
        )
    };
    let ip = match host.parse::<IpAddr>().map(|ip| ip.to_canonical()) {
        Ok(ip) if ip.is_unspecified() => peer,
        Ok(ip) => ip,
        Err(_) if host.is_empty() => peer,
        Err(_) if allowed.is_some() || is_localhost(host) && !peer.is_loopback() => {
            return Err(outside());
        }
        Err(_) => {
            let address = Address::parse_new(&format!("{host}:{port}"));
            return address.map_err(|error| Status::invalid_argument(error.to_string()));
        }
    };
    let is_allowed = match ip {
        _ if ip == peer => true,
        _ if let Some(allowed) = allowed => allowed.iter().any(|network| network.contains(&ip)),
        _ if ip.is_loopback() => peer.is_loopback(),
        IpAddr::V4(ip) => !(ip.is_link_local() || ip.is_multicast() || ip.is_broadcast()),
        IpAddr::V6(ip) => !(ip.is_unicast_link_local() || ip.is_multicast()),
    };
    is_allowed.then(|| Address::from_ip(ip, port)).ok_or_else(outside)
}

fn is_localhost(host: &str) -> bool {
    let last_label = host.trim_end_matches('.').rsplit('.').next().unwrap_or_default();
    last_label.eq_ignore_ascii_case("localhost")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(host: &str, allowed: &[&str]) -> Option<String> {
        let allowed: Vec<_> = allowed.iter().map(|network| network.parse().unwrap()).collect();
        let endpoint = pb::AgentEndpoint { host: host.into(), port: 7, dials_out: false };
        let allowed = (!allowed.is_empty()).then_some(&allowed[..]);
        let address = address(Some(endpoint), "192.0.2.1".parse().unwrap(), allowed);
        address.ok().map(|address| address.to_string())
    }

    #[test]
    fn a_node_is_called_where_it_called_from_unless_it_says_otherwise() {
        for (host, expected) in [
            ("", "192.0.2.1:7"),
            ("::", "192.0.2.1:7"),
            ("[2001:db8::1]", "[2001:db8::1]:7"),
            ("Node.example.com", "node.example.com:7"),
        ] {
            assert_eq!(judge(host, &[]).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_node_can_name_neither_our_own_machine_nor_a_network_that_is_not_allowed() {
        for host in ["127.0.0.1", "::ffff:127.0.0.1", "127.1", "localhost.", "fe80::1", "a b"] {
            assert_eq!(judge(host, &[]), None, "{host}");
        }
        let is_allowed = |host| judge(host, &["10.0.0.0/8"]).is_some();
        let hosts = ["10.1.1.1", "192.0.2.1", "192.0.2.2", "node.example.com"];
        assert_eq!(hosts.map(is_allowed), [true, true, false, false]);
    }
}
