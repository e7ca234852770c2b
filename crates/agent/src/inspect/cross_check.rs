//! Whether a node's certificates work together: with their CAs, and with the clock.

use std::net::IpAddr;

use notafter_formats::pem::X509;
use notafter_model::{
    credentials::{Authority, Conflict, Credential, Program, Usage},
    fleet::MAX_CLOCK_SKEW,
    time::Timestamp,
};

use super::{file::File, setup::Setup, signature::vouches_for};

/// Of one bundle, that are compared with each other. A system's whole store has about 150.
const MAX_COMPARED: usize = 256;

pub fn run(setup: &Setup, files: &mut [File], now: Timestamp) {
    let latest_start = (now + MAX_CLOCK_SKEW).seconds();
    for index in 0..files.len() {
        let (node, file) = (Node { setup, files, latest_start }, &files[index]);
        let in_use = node.certificates_in_use(file);
        let is_early = in_use.iter().any(|used| file.certificates[*used].not_before > latest_start);
        let conflict = match is_early {
            true => Some((Conflict::NotYetValid, None)),
            false => node
                .issuer_conflict(file)
                .map(|(conflict, other)| (conflict, Some(other.path.clone()))),
        };

        let file = &mut files[index];
        file.date_by(&in_use);
        if let Some((conflict, other)) = conflict.filter(|_| file.finding.conflict.is_none()) {
            file.finding.conflict = Some(conflict);
            file.compared_with = other;
        }
    }
}

struct Node<'a> {
    setup: &'a Setup,
    files: &'a [File],
    latest_start: i64,
}

impl<'a> Node<'a> {
    /// The indices of those whose dates matter.
    fn certificates_in_use(&self, file: &File) -> Vec<usize> {
        let mut indices: Vec<_> = (0..file.certificates.len()).collect();
        if !(2..=MAX_COMPARED).contains(&indices.len()) {
            return indices;
        }
        if !file.is_trust() {
            // A verifier goes by its own copy of a CA, not by the one that comes after a leaf.
            let trusted = || self.trust_files().flat_map(|trust| &trust.certificates);
            indices.retain(|&index| {
                index == 0 || !trusted().any(|ca| self.replaces(ca, &file.certificates[index]))
            });
            return indices;
        }
        // During a rotation, the CA that no longer signs anything here may lapse.
        let signs_something = |index: &usize| {
            let mut leaves = self.files.iter().filter(|other| other.leaf().is_some());
            leaves.any(|leaf| vouches_for(&file.certificates[*index], &leaf.certificates))
        };
        let signing: Vec<_> = indices.iter().copied().filter(signs_something).collect();
        if !signing.is_empty() {
            indices = signing;
        }
        indices.retain(|&index| {
            !file.certificates.iter().any(|ca| self.replaces(ca, &file.certificates[index]))
        });
        indices
    }

    /// Whether `better` is the same CA signed again, and of more use.
    fn replaces(&self, better: &X509, other: &X509) -> bool {
        let worth = |ca: &X509| (ca.not_before <= self.latest_start, ca.summary.not_after);
        better.subject == other.subject
            && better.public_key == other.public_key
            && worth(better) > worth(other)
    }

    fn trust_files(&self) -> impl Iterator<Item = &'a File> + use<'a> {
        self.files.iter().filter(|file| file.is_trust())
    }

    /// The file of this CA, if it is on the node and can be read.
    fn ca(&self, authority: Authority) -> Option<&'a File> {
        let is_its = |file: &&File| file.finding.credential.row().usage == Usage::Ca(authority);
        match self.files.iter().find(is_its) {
            Some(file) => Some(file).filter(|file| !file.certificates.is_empty()),
            None => self.ca(authority.shared_with()?),
        }
    }

    /// The conflict, and the file that it is with.
    fn issuer_conflict(&self, file: &File) -> Option<(Conflict, &'a File)> {
        file.certificates.first()?;
        let (authority, is_client) = match file.finding.credential.row().usage {
            Usage::Client(authority) => (authority, true),
            Usage::Serving(authority) => (authority, false),
            Usage::CaCopy => return Some((Conflict::StaleCa, self.server_not_trusted_by(file)?)),
            Usage::Ca(_) | Usage::Unverified => return None,
        };
        if let Some(verifier) = self.named_verifier(file).filter(|verifier| !trusts(verifier, file))
        {
            return Some((Conflict::WrongIssuer, verifier));
        }
        let ca = self.ca(authority)?;
        if trusts(ca, file) {
            return None;
        }
        let is_trusted_elsewhere = || self.trust_files().any(|other| trusts(other, file));
        let is_wrong = if !is_client || self.is_verified_by_outside_etcd(file) {
            // Another issuer altogether is a company's CA, which its clients may well trust.
            (has_issuers_name(ca, file) && !is_trusted_elsewhere())
                || (!is_client && self.is_signed_only_by_an_inner_ca(file, authority))
        } else if self.is_verifier_known(file, ca) {
            true
        } else {
            !is_trusted_elsewhere()
        };
        is_wrong.then_some((Conflict::WrongIssuer, ca))
    }

    /// The CA file by which another program on this node checks this certificate, if a flag says.
    fn named_verifier(&self, file: &File) -> Option<&'a File> {
        let programs = &self.setup.programs;
        let setting = match file.finding.credential {
            Credential::ETCD_SERVER if !self.setup.doubtful.contains(&Program::Etcd) => {
                let flags = programs.get(&Program::Apiserver)?;
                let is_local = |url: &str| {
                    ["//127.0.0.1:", "//localhost:", "//[::1]:"]
                        .iter()
                        .any(|host| url.contains(host))
                };
                flags
                    .get("etcd-cafile")
                    .filter(|_| flags.text("etcd-servers").is_some_and(is_local))?
            }
            Credential::APISERVER_KUBELET_CLIENT => {
                programs.get(&Program::Kubelet)?.get("client-ca-file")?
            }
            _ => return None,
        };
        self.trust_files()
            .find(|trust| trust.path == setting.value && !trust.certificates.is_empty())
    }

    /// The CAs of etcd and of the front proxy are no company's, and no client of the cluster trusts them.
    fn is_signed_only_by_an_inner_ca(&self, file: &File, wanted: Authority) -> bool {
        let is_inner_ca = |ca: &File| {
            matches!(
                ca.finding.credential.row().usage,
                Usage::Ca(Authority::Etcd | Authority::FrontProxy)
            )
        };
        // A flag that names such a CA makes a copy of it, at the same path.
        let is_inner =
            |trust: &File| self.trust_files().any(|ca| is_inner_ca(ca) && ca.path == trust.path);
        let mut signers = self.trust_files().filter(|trust| trusts(trust, file)).peekable();
        wanted == Authority::Cluster && signers.peek().is_some() && signers.all(is_inner)
    }

    /// Then the node has only the CA of etcd's servers, and that of its clients may be another.
    fn is_verified_by_outside_etcd(&self, file: &File) -> bool {
        file.finding.credential == Credential::APISERVER_ETCD_CLIENT
            && self.setup.host_etcd.is_none()
            && (!self.setup.runs(Program::Etcd) || self.setup.doubtful.contains(&Program::Etcd))
    }

    /// Whether `ca` is what this client's server trusts, and not only our best guess at it.
    fn is_verifier_known(&self, file: &File, ca: &File) -> bool {
        // On a worker, `ca.crt` is by convention the control plane's own.
        let is_workers_guess = ca.finding.credential == Credential::KUBERNETES_CA
            && !self.setup.runs(Program::Apiserver)
            && !ca.path.ends_with("/ca.crt");
        !is_workers_guess && file.finding.credential != Credential::APISERVER_KUBELET_CLIENT
    }

    /// This node's API server's certificate, if a kubeconfig's CA should vouch for it and does not.
    fn server_not_trusted_by(&self, copy: &File) -> Option<&'a File> {
        let server = copy.server.as_deref()?;
        let labels =
            [Credential::APISERVER, Credential::APISERVER_SNI, Credential::SUPERVISOR_SERVING];
        let served = || self.files.iter().filter(|file| labels.contains(&file.finding.credential));
        let own = served().find(|file| file.leaf().is_some())?;
        let is_the_clusters = |ca: &File| {
            ca.certificates
                .iter()
                .map(|each| each.summary)
                .eq(copy.certificates.iter().map(|each| each.summary))
        };
        if self.ca(Authority::Cluster).is_some_and(is_the_clusters)
            || served().any(|file| trusts(copy, file))
        {
            return None;
        }
        // A name may lead to a load balancer that has a certificate of its own.
        (is_address(server) || has_issuers_name(copy, own)).then_some(own)
    }
}

fn trusts(trust: &File, leaf: &File) -> bool {
    trust.certificates.iter().any(|ca| vouches_for(ca, &leaf.certificates))
}

fn has_issuers_name(trust: &File, leaf: &File) -> bool {
    let issuer = leaf.leaf().map(|leaf| &leaf.issuer);
    trust.certificates.iter().any(|ca| Some(&ca.subject) == issuer)
}

fn is_address(url: &str) -> bool {
    let host = url.parse::<http::Uri>().ok().and_then(|url| url.host().map(str::to_owned));
    host.is_some_and(|host| {
        host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}
