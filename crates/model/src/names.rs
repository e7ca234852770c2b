//! Names and addresses, checked once on the way in.
//!
//! A value of these types needs no escaping in a metric label, a URL path or a log line.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
    sync::Arc,
};

use crate::{deserialize_from_str, text};

/// Ids are never reused, so a late write for a removed entry can't land on its namesake.
pub type ClusterId = i64;
pub type NodeId = i64;

/// The view `links_in_force` names it too.
const DIALS_OUT: &str = "dials-out.invalid:1";
pub const DEFAULT_AGENT_PORT: u16 = 15005;

const SUBDOMAIN_MAX: usize = 253;
const LABEL_MAX: usize = 63;
/// A cluster's name must leave room for the rest of its agents' longest DNS SAN.
const CLUSTER_NAME_MAX: usize = SUBDOMAIN_MAX - ".control-plane.notafter.internal".len();

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{given} is not a valid {what}: {rule}")]
pub struct InvalidName {
    what: &'static str,
    given: String,
    rule: String,
}

fn invalid(what: &'static str, given: &str, rule: impl Into<String>) -> InvalidName {
    InvalidName { what, given: text::quoted(given), rule: rule.into() }
}

fn subdomain(text: &str, max: usize, label_max: usize) -> Result<String, String> {
    let name = text.trim().to_ascii_lowercase();
    let is_label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    if name.len() > max {
        Err(format!("use at most {max} characters"))
    } else if !name.split('.').all(is_label) {
        Err("use letters, digits, '-' and '.', and start and end each part with a letter or digit"
            .into())
    } else if name.split('.').any(|label| label.len() > label_max) {
        Err(format!("use at most {label_max} characters between dots"))
    } else {
        Ok(name)
    }
}

macro_rules! checked_text {
    ($(#[$meta:meta])* $name:ident, $what:literal, $check:expr) => {
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                match $check(text) {
                    Ok(checked) => Ok(Self(checked.into())),
                    Err(rule) => Err(invalid($what, text, rule)),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        deserialize_from_str!($name);
    };
}

checked_text!(ClusterName, "cluster name", |text| subdomain(text, CLUSTER_NAME_MAX, LABEL_MAX));
// Kubernetes puts no limit on the parts of a Node's name.
checked_text!(NodeName, "node name", |text| subdomain(text, SUBDOMAIN_MAX, SUBDOMAIN_MAX));
checked_text!(Namespace, "namespace", namespace);
checked_text!(
    /// `NAMESPACE/NAME` of a Secret in the management cluster.
    SecretRef,
    "Secret reference",
    secret_ref
);
checked_text!(
    /// `HOST:PORT` of an agent, with an IPv6 host in brackets.
    Address,
    "address",
    address
);

fn namespace(text: &str) -> Result<String, String> {
    if text.contains('.') {
        return Err("a namespace has no dots".into());
    }
    subdomain(text, LABEL_MAX, LABEL_MAX)
}

fn secret_ref(text: &str) -> Result<String, String> {
    let (place, name) = text.split_once('/').ok_or("write it as NAMESPACE/NAME")?;
    Ok(format!("{}/{}", namespace(place)?, subdomain(name, SUBDOMAIN_MAX, SUBDOMAIN_MAX)?))
}

impl SecretRef {
    pub fn namespace(&self) -> &str {
        self.0.split_once('/').map_or("", |(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, name)| name)
    }
}

fn address(text: &str) -> Result<String, String> {
    let text = text.trim();
    if text.contains('/') {
        return Err("write it as HOST:PORT, with no scheme or path".into());
    }
    if let Ok(ip) = text.parse::<Ipv6Addr>() {
        return Ok(format!("[{ip}]:{DEFAULT_AGENT_PORT}"));
    }
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => match port.parse::<u16>() {
            Ok(port) if port > 0 => (host, port),
            _ => return Err("the port is a number from 1 to 65535".into()),
        },
        _ => (text, DEFAULT_AGENT_PORT),
    };
    if let Some(bracketed) = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        let ip: Ipv6Addr = bracketed.parse().map_err(|_| "brackets hold an IPv6 address")?;
        return Ok(format!("[{ip}]:{port}"));
    }
    let (name, root) = host.strip_suffix('.').map_or((host, ""), |name| (name, "."));
    Ok(format!("{}{root}:{port}", subdomain(name, SUBDOMAIN_MAX, LABEL_MAX)?))
}

impl NodeName {
    /// Stands for a stored name that can't be decoded.
    pub fn placeholder(id: i64) -> Self {
        Self(format!("undecodable-{}", id.unsigned_abs()).into())
    }
}

impl Address {
    /// Stands for a stored address that can't be decoded. The domain is reserved, and never resolves.
    pub fn placeholder() -> Self {
        Self(format!("undecodable.invalid:{DEFAULT_AGENT_PORT}").into())
    }

    /// Stands for an agent that listens nowhere. The name never resolves, so 0.1.0 dials no one.
    pub fn dial_out() -> Self {
        Self(DIALS_OUT.into())
    }

    pub fn is_dial_out(&self) -> bool {
        &*self.0 == DIALS_OUT
    }

    /// For an address that is being registered. `parse` takes more, since 0.1.0 stored more.
    pub fn parse_new(text: &str) -> Result<Self, InvalidName> {
        let address: Self = text.parse()?;
        address.ensure_possible()?;
        Ok(address)
    }

    /// Refuses what has the form of an address, and can be no machine's.
    pub fn ensure_possible(&self) -> Result<(), InvalidName> {
        let rule = match self.0.parse::<SocketAddr>().map(|socket| socket.ip().to_canonical()) {
            Ok(ip) if ip.is_unspecified() => "an agent may listen there, but give the node's own",
            Ok(ip) if ip.is_multicast() || ip == Ipv4Addr::BROADCAST => "it is no single machine's",
            Err(_) if self.ends_in_a_number() => {
                "an IPv4 address is four numbers from 0 to 255, with no leading zeros"
            }
            _ => return Ok(()),
        };
        Err(invalid("address", &self.0, rule))
    }

    /// No DNS name does, and a resolver would read `10.1` or `0x7f.1` as some other IPv4 address.
    fn ends_in_a_number(&self) -> bool {
        let host = self.0.rsplit_once(':').map_or("", |(host, _)| host);
        let last = host.trim_end_matches('.').rsplit('.').next().unwrap_or_default();
        let (digits, radix) = last.strip_prefix("0x").map_or((last, 10), |digits| (digits, 16));
        digits.chars().all(|digit| digit.is_digit(radix))
    }

    pub fn from_ip(ip: IpAddr, port: u16) -> Self {
        Self(SocketAddr::new(ip, port).to_string().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_trimmed_and_lowercased() {
        assert_eq!(" Prod.EU-1\n".parse::<ClusterName>().unwrap().as_str(), "prod.eu-1");
    }

    #[test]
    fn names_that_would_need_escaping_are_refused() {
        for bad in ["", "a b", "a\"b", "-a", "a-", "a..b", "a_b", "é", "a\0", "a/b"] {
            assert!(bad.parse::<NodeName>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_cluster_name_leaves_room_for_its_identity() {
        let name = |len: usize| format!("{}{}", "a.".repeat(100), "b".repeat(len - 200));
        assert!(name(221).parse::<ClusterName>().is_ok());
        assert!(name(222).parse::<ClusterName>().is_err());
        assert!(name(253).parse::<NodeName>().is_ok());
    }

    #[test]
    fn what_can_be_no_address_is_refused_when_new_and_still_read_when_stored() {
        let impossible = "127.0.0.256:1 10.0.5 1.2.3.4.5 010.0.0.1 15005 0x7f000001 10.0.0.1. \
            host.7 0.0.0.0 [::]:1 ::ffff:0.0.0.0 224.0.0.1 ff02::1 255.255.255.255";
        for text in impossible.split(' ') {
            assert!(Address::parse_new(text).is_err(), "{text}");
            assert!(text.parse::<Address>().is_ok(), "{text}");
        }
        for text in ["10.0.0.255", "fd00::1", "10.0.0.256.example.com", "1a", "node-7", "cafe."] {
            assert!(Address::parse_new(text).is_ok(), "{text}");
        }
    }

    #[test]
    fn addresses_get_the_default_port() {
        for (typed, stored) in [
            ("CP-1.example.com", "cp-1.example.com:15005"),
            ("cp-1.example.com.:9", "cp-1.example.com.:9"),
            ("10.0.0.1:80", "10.0.0.1:80"),
            ("fd00::1", "[fd00::1]:15005"),
            ("[fd00::1]", "[fd00::1]:15005"),
            ("[fd00::1]:7", "[fd00::1]:7"),
        ] {
            assert_eq!(typed.parse::<Address>().unwrap().as_str(), stored);
        }
        for bad in ["", ":1", "a:0", "a:65536", "a:", "https://a:1", "[a]:1", "a:1:2"] {
            assert!(bad.parse::<Address>().is_err(), "{bad:?}");
        }
    }
}
