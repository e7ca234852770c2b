//! Problems and remedies in words, the same for every command and page.

mod csrs;
mod next_step;
mod objects;

use super::{Blindness, Fault, Holder, Problem};
use crate::time::{Timestamp, relative, roughly};

impl Problem {
    /// What is wrong, and with which file.
    pub fn summary(&self, now: Timestamp) -> String {
        match self.path() {
            Some(path) => format!("{} ({path})", self.cause(now)),
            None => self.cause(now),
        }
    }

    pub fn cause(&self, now: Timestamp) -> String {
        let age = |since: &Timestamp| roughly(now.since(*since));
        match &self.fault {
            Fault::Expiring { credential, not_after, confirmed } => {
                let caveat = if *confirmed { "" } else { ", when last seen" };
                format!("{credential} {}{caveat}", expiry(*not_after, now))
            }
            Fault::RenewalFailed { kind, detail } => format!("{} failed: {detail}", kind.title()),
            Fault::CaBehind => {
                "the last extension of the CAs did not finish here, so it has the old ones".into()
            }
            Fault::ExpiresBeforeWindow { credential, not_after, opens, .. } => format!(
                "{credential} {}, before the next maintenance window opens {}",
                expiry(*not_after, now),
                relative(*opens, now)
            ),
            Fault::ClusterCertificateBroken(troubled)
            | Fault::ClusterCertificateExpiring(troubled) => troubled.summary(now),
            Fault::ClusterCertificatesOmitted { kind, count } => {
                format!("{count} more of the kind {kind} need attention")
            }
            Fault::ClusterCertificatesUnobserved(blindness) => {
                format!(
                    "the certificates inside it can't all be seen: {}",
                    unseen_list(blindness, now)
                )
            }
            Fault::ClusterCertificatesForbidden(kinds) => {
                let kinds: Vec<_> = kinds.iter().map(|kind| kind.as_str()).collect();
                format!(
                    "its kubeconfig may not read these, so they are not watched: {}",
                    kinds.join(", ")
                )
            }
            Fault::KubeconfigRejected { message } | Fault::KubeconfigMalformed { message } => {
                message.to_string()
            }
            Fault::RotationFailed => "etcd key rotation failed".into(),
            Fault::LockRetained { holder } => {
                format!("it is still locked by {holder}, which failed")
            }
            Fault::DatabaseUnwritable { cause } => {
                format!("the database takes no writes, so nothing new is stored: {cause}")
            }
            Fault::WrongRole { actual } => {
                format!("its role is wrong: its files are those of the role {actual}")
            }
            Fault::Unusable { credential, conflict } => {
                format!("{credential} is unusable: {}", conflict.explanation())
            }
            Fault::MissingOrInvalid { credential, is_missing, defect } => {
                let state = if *is_missing { "missing" } else { "invalid" };
                format!("{credential} is {state}: {}", defect.explanation())
            }
            Fault::NotInspected(blindness) => unseen_node(blindness, now),
            Fault::RestartPending { credential } => {
                format!(
                    "{credential} was renewed, but its process still runs on the old certificate"
                )
            }
            Fault::IdentityExpiring { holder, not_after } => {
                let identity = match holder {
                    Holder::Agent => "the agent's identity",
                    Holder::Controller => "the controller's identity",
                    Holder::Authority => "our CA",
                };
                format!("{identity} {}", expiry(*not_after, now))
            }
            Fault::RenewalStuck { since } => format!("renewal has run for {}", age(since)),
            Fault::RotationStuck { since } => {
                format!("etcd key rotation has made no progress for {}", age(since))
            }
            Fault::RenewalOverdue { since } => format!("renewal is {} overdue", age(since)),
            Fault::CsrFailed { failed, denied } => {
                format!("kubelet-serving CSRs: {failed} failed, {denied} denied")
            }
            Fault::CsrStale { since } => {
                format!("a kubelet-serving CSR has been pending for {}", age(since))
            }
            Fault::CsrApprovalForbidden(rights) => csrs::forbidden(rights),
            Fault::CsrLeftPending { reason, left } => csrs::left_pending(*reason, left),
            Fault::CsrUnobserved(blindness) => {
                format!("its CSRs can't be seen: {}", unseen_list(blindness, now))
            }
            Fault::ClusterDiscoveryFailed { cause } => {
                format!("cluster discovery is failing, so new clusters are not watched: {cause}")
            }
            Fault::DiscoveryFailed { cause } => format!("its nodes can't be discovered: {cause}"),
            Fault::NodesLeftOut { reason, count } => {
                format!("discovery left out {count} of its nodes ({reason})")
            }
            Fault::NoNodes => "it has no joined nodes, so nothing is inspected".into(),
            Fault::Hidden { credential, not_after } => format!(
                "it is not joined, which hides that {credential} {}, when last seen",
                expiry(*not_after, now)
            ),
        }
    }
}

/// `expires in 3d` or `expired 2h ago`.
fn expiry(not_after: i64, now: Timestamp) -> String {
    let moment = Timestamp::from_seconds(not_after);
    let verb = if moment > now { "expires" } else { "expired" };
    format!("{verb} {}", relative(moment, now))
}

fn unseen_node(blindness: &Blindness, now: Timestamp) -> String {
    match blindness {
        Blindness::NeverSeen => "not inspected yet".into(),
        Blindness::Outdated => {
            "not inspected since its address or role changed, or the database went back".into()
        }
        Blindness::LastSeen(moment) => format!("last inspected {}", relative(*moment, now)),
        Blindness::AttemptFailed(failure) => {
            format!("cannot be inspected ({}): {}", failure.kind, failure.detail())
        }
        Blindness::ReadFailed(cause) => format!("cannot be inspected: {cause}"),
        Blindness::Undecodable => {
            "its stored row is damaged or from a newer release, so its state is unknown".into()
        }
    }
}

fn unseen_list(blindness: &Blindness, now: Timestamp) -> String {
    match blindness {
        Blindness::ReadFailed(cause) => cause.clone(),
        Blindness::LastSeen(moment) => format!("they were last read {}", relative(*moment, now)),
        _ => "they have not been read yet".into(),
    }
}
