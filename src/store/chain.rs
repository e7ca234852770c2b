//! Each cluster's events as a SHA-256 chain.

use std::collections::BTreeMap;

use notafter_proto::{AuditBreak, AuditEvent, AuditHead, VerifyAuditResponse};
use sha2::{Digest, Sha256};

/// What the first event follows.
pub const GENESIS: &str = "0000000000000000000000000000000000000000000000000000000000000000";

/// Each field and a newline, which no field that we write holds.
pub fn hash(event: &AuditEvent) -> String {
    let AuditEvent {
        cluster,
        sequence,
        time,
        node,
        kind,
        actor,
        outcome,
        reason,
        details,
        previous_hash,
        hash: _,
    } = event;
    let mut hasher = Sha256::new();
    for field in [
        previous_hash,
        cluster,
        &sequence.to_string(),
        time,
        node,
        kind,
        actor,
        outcome,
        reason,
        details,
    ] {
        hasher.update(field);
        hasher.update(b"\n");
    }
    hex::encode(hasher.finalize())
}

/// Takes every event, by cluster and in sequence, and keeps only each chain's last link.
#[derive(Default)]
pub struct Verifier {
    chains: BTreeMap<String, Result<(i64, String), AuditBreak>>,
    kept: BTreeMap<(String, i64), Vec<String>>,
}

fn broken<T>(cluster: &str, sequence: i64, problem: &str) -> Result<T, AuditBreak> {
    Err(AuditBreak { cluster: cluster.to_owned(), sequence, problem: problem.to_owned() })
}

impl Verifier {
    /// `kept` are heads from an earlier run.
    pub fn new(kept: Vec<AuditHead>) -> Self {
        let mut verifier = Self::default();
        for head in kept {
            verifier.kept.entry((head.cluster, head.sequence)).or_default().push(head.hash);
        }
        verifier
    }

    fn chain(&mut self, cluster: &str) -> &mut Result<(i64, String), AuditBreak> {
        self.chains.entry(cluster.to_owned()).or_insert_with(|| Ok((0, GENESIS.to_owned())))
    }

    pub fn check(&mut self, event: &AuditEvent) {
        let kept = self.kept.remove(&(event.cluster.clone(), event.sequence)).unwrap_or_default();
        let chain = self.chain(&event.cluster);
        let Ok((last, last_hash)) = chain else { return };
        let fault = |problem| broken(&event.cluster, event.sequence, problem);
        *chain = if event.sequence > *last + 1 {
            broken(&event.cluster, *last + 1, "this event is missing")
        } else if event.sequence <= *last || event.hash != hash(event) {
            fault("this event was edited or moved")
        } else if event.previous_hash != *last_hash {
            fault("this event does not follow the one before it")
        } else if kept.iter().any(|hash| *hash != event.hash) {
            fault("the chain up to here was rewritten: it differs from the kept head")
        } else {
            Ok((event.sequence, event.hash.clone()))
        };
    }

    pub fn finish(mut self, stored: Vec<AuditHead>) -> VerifyAuditResponse {
        let mut stored: BTreeMap<_, _> =
            stored.into_iter().map(|head| (head.cluster, (head.sequence, head.hash))).collect();
        for cluster in stored.keys() {
            self.chain(cluster);
        }
        for (cluster, sequence) in std::mem::take(&mut self.kept).into_keys() {
            if self.chain(&cluster).is_ok() {
                *self.chain(&cluster) =
                    broken(&cluster, sequence, "this event is a kept head, and is missing");
            }
        }
        let mut response = VerifyAuditResponse::default();
        for (cluster, chain) in self.chains {
            let checked = chain.and_then(|end| match stored.remove(&cluster) {
                Some(head) if head == end => Ok(end),
                Some(head) if head.0 > end.0 => {
                    broken(&cluster, end.0 + 1, "this event is missing")
                }
                _ => broken(&cluster, end.0, "the last event is not the stored head"),
            });
            match checked {
                Ok((sequence, hash)) => response.heads.push(AuditHead { cluster, sequence, hash }),
                Err(fault) => response.breaks.push(fault),
            }
        }
        response
    }
}
