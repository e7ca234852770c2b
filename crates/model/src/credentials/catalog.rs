//! The catalog: a row for each credential that we know. The rows are in `catalog/table.rs`.

mod row;
mod table;

#[cfg(test)]
mod tests;

use std::{fmt, str::FromStr};

use serde::Serialize;

use self::table::TABLE;
use crate::{closed_set::UnknownWord, credentials::Layout, deserialize_from_str};

pub use self::row::*;

/// A row of the catalog. Credentials sort in the order of their rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Credential(u8);

const LABELS: [&str; TABLE.len()] = {
    let mut labels = [""; TABLE.len()];
    let mut index = 0;
    while index < TABLE.len() {
        labels[index] = TABLE[index].label;
        index += 1;
    }
    labels
};

/// The rows that code has a reason to name. A new row needs no entry here.
impl Credential {
    pub const KUBELET_CLIENT: Self = Self::named("kubelet-client");
    pub const KUBELET_SERVING: Self = Self::named("kubelet-serving");
    pub const KUBELET_SELF_SIGNED: Self = Self::named("kubelet-self-signed");
    pub const KUBELET_KUBECONFIG: Self = Self::named("kubelet-kubeconfig");
    pub const APISERVER: Self = Self::named("apiserver");
    pub const APISERVER_KUBELET_CLIENT: Self = Self::named("apiserver-kubelet-client");
    pub const APISERVER_ETCD_CLIENT: Self = Self::named("apiserver-etcd-client");
    pub const APISERVER_SNI: Self = Self::named("apiserver-sni");
    pub const FRONT_PROXY_CLIENT: Self = Self::named("front-proxy-client");
    pub const SUPERVISOR_SERVING: Self = Self::named("supervisor-serving");
    pub const ETCD_SERVER: Self = Self::named("etcd-server");
    pub const CA_COPY: Self = Self::named("ca-copy");
    pub const KUBERNETES_CA: Self = Self::named("kubernetes-ca");
    pub const ADMIN: Self = Self::named("admin");
    pub const APISERVER_LOOPBACK: Self = Self::named("apiserver-loopback");
    pub const SERVED: Self = Self::named("served");
    pub const EXTRA: Self = Self::named("extra");
    pub const CONFIGURATION: Self = Self::named("configuration");
}

impl Credential {
    pub const ALL: &'static [Self] = &{
        let mut all = [Self(0); TABLE.len()];
        let mut index = 0;
        while index < TABLE.len() {
            all[index] = Self(index as u8);
            index += 1;
        }
        all
    };

    /// For constants, where a label that is not in the catalog fails the build.
    pub const fn named(label: &str) -> Self {
        let mut index = 0;
        while !LABELS[index].eq_ignore_ascii_case(label) {
            index += 1;
        }
        Self(index as u8)
    }

    /// Its place in [`Self::ALL`].
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    pub const fn row(self) -> &'static Row {
        &TABLE[self.index()]
    }

    pub const fn as_str(self) -> &'static str {
        self.row().label
    }

    /// A healthy kubelet replaces these late in their life, often inside the warning window.
    pub const fn is_self_rotating(self) -> bool {
        matches!(self.row().renewal, RenewedBy::Kubelet)
    }

    /// What `kubeadm certs renew` calls it, if that replaces it.
    pub const fn kubeadm_name(self) -> Option<&'static str> {
        match self.row().renewal {
            RenewedBy::Kubeadm(name) => Some(name),
            _ => None,
        }
    }

    pub const fn is_renewable(self) -> bool {
        self.kubeadm_name().is_some()
    }

    /// One that kubeadm signs with. Any other CA on the node is only trusted, and needs no key.
    pub fn is_kubeadms_ca(self) -> bool {
        const SIGNERS: [Credential; 3] = [
            Credential::KUBERNETES_CA,
            Credential::named("front-proxy-ca"),
            Credential::named("etcd-ca"),
        ];
        SIGNERS.contains(&self)
    }

    pub const fn is_for_etcd(self) -> bool {
        matches!(self.row().usage.authority(), Some(Authority::Etcd | Authority::EtcdPeers))
    }

    /// Whether it is a CA's own file, as opposed to a leaf or a further copy.
    pub const fn is_ca(self) -> bool {
        matches!(self.row().usage, Usage::Ca(_))
    }

    /// Where it is on a node of this layout whose configuration moves nothing.
    pub fn default_path(self, layout: Layout) -> Option<String> {
        let mut sources = self.row().sources.iter();
        sources.find_map(|source| source.place.default_path(layout, layout.default_folder()))
    }
}

impl FromStr for Credential {
    type Err = UnknownWord;

    /// Ignores case and surrounding space, since people type these words.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let wanted = text.trim();
        match LABELS.iter().position(|label| label.eq_ignore_ascii_case(wanted)) {
            Some(index) => Ok(Self::ALL[index]),
            None => Err(UnknownWord { given: text.to_owned(), allowed: &LABELS }),
        }
    }
}

impl fmt::Display for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Credential {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.as_str())
    }
}

deserialize_from_str!(Credential);
