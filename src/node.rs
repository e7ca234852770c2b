//! Inspects the node that we run on. `check` and the agent share this, and it writes nothing.

pub mod catalog;
pub mod manifest;
pub mod processes;
pub mod root;

#[cfg(test)]
mod tests;

use notafter_actors::{
    catalog::{Credential, Reason, Role},
    inspection::{Certificate, Finding, Report, State},
    renewal::Component,
};

use self::{
    catalog::{Entry, KUBELET_CLIENT, Plan},
    root::Root,
};
use crate::{kubeconfig, pem};

pub struct Inspection {
    pub role: Role,
    pub report: Report,
    /// Where each finding came from, in the same order.
    pub paths: Vec<String>,
}

/// `node_name` only helps to pick this host's files from among other hosts'.
pub fn inspect(root: &Root, role: Option<Role>, node_name: Option<&str>) -> Inspection {
    let Plan { layout, role, notes, mut entries } = catalog::plan(root, role, node_name);
    entries.sort_by_key(|entry| entry.credential);
    let mut findings: Vec<_> = entries.iter().map(|entry| examine(root, entry)).collect();
    mark_pending_restarts(root, &entries, &mut findings);
    let paths = entries.into_iter().map(|entry| entry.path).collect();
    Inspection { role, report: Report { layout, notes, findings }, paths }
}

fn examine(root: &Root, entry: &Entry) -> Finding {
    let read = root.read(&entry.path).and_then(|bytes| match entry.path.ends_with(".conf") {
        true => client_certificate(root, &bytes),
        false => pem::first_to_expire(&bytes),
    });
    let state = match read {
        Ok(certificate) => State::Available(certificate),
        Err(Reason::NotFound) => State::Missing(Reason::NotFound),
        Err(reason) => State::Invalid(reason),
    };
    Finding {
        credential: entry.credential,
        required: entry.required,
        state,
        restart_pending: false,
    }
}

fn client_certificate(root: &Root, file: &[u8]) -> Result<Certificate, Reason> {
    let user = kubeconfig::current(file).map_err(|_| Reason::MalformedKubeconfig)?.user;
    let field = |name| kubeconfig::text(&user, name);
    let pem = match (field("client-certificate-data"), field("client-certificate")) {
        (Some(data), _) => pem::decode_base64(data).ok_or(Reason::MalformedCertificate)?,
        (None, Some(KUBELET_CLIENT)) => root.read(KUBELET_CLIENT)?,
        (None, Some(_)) => return Err(Reason::UnsupportedReference),
        (None, None) => return Err(Reason::NoCertificate),
    };
    pem::first_to_expire(&pem)
}

/// These two read their kubeconfig once, so a renewed file says nothing of what they run on.
fn mark_pending_restarts(root: &Root, entries: &[Entry], findings: &mut [Finding]) {
    let mut running = None;
    for (entry, finding) in entries.iter().zip(findings) {
        let component = match entry.credential {
            _ if !entry.path.ends_with(".conf") || finding.state.certificate().is_none() => {
                continue;
            }
            Credential::ControllerManager => Component::ControllerManager,
            Credential::Scheduler => Component::Scheduler,
            _ => continue,
        };
        let Some(written) = root.modified(&entry.path) else { continue };
        let running = running.get_or_insert_with(|| processes::list(root).unwrap_or_default());
        finding.restart_pending = running.iter().any(|process| {
            process.is(component, Some(&entry.path))
                && process.started_by.is_some_and(|at| at < written)
        });
    }
}
