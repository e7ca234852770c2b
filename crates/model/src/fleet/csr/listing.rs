//! A cluster's CSRs as they are listed, and which of them to approve.

use std::{collections::HashMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Counts, Reading,
    holders::Holders,
    request::{Claim, Contents, Request, Stage},
    review::{Hold, Reason, Review},
};
use crate::{
    credentials::Fingerprint,
    fleet::names::NodeName,
    text,
    time::{HOUR, Timestamp},
};

/// A kubelet waits for 15 minutes, and then asks again with a new key. Kubernetes keeps an issued
/// request for an hour, so the list itself shows all that were made in this time.
const RECENT: Duration = HOUR;
/// A kubelet that gets no answer makes four recent requests.
const FLOOD_FROM_ONE_NODE: usize = 12;
const FLOOD_BASE: usize = 100;
const FLOOD_FOR_EACH_NODE: usize = 6;
pub const APPROVALS_PER_POLL: usize = 100;
/// Of undecided requests, and of the nodes that made recent ones.
const MAX_KEPT: usize = 10_000;

#[derive(Default)]
pub struct Listing {
    counts: Counts,
    pub review: Review,
    undecided: Vec<Undecided>,
    recent_count: usize,
    recent_by_node: HashMap<NodeName, Recent>,
}

#[derive(Default)]
struct Recent {
    count: usize,
    last_approved: Option<Timestamp>,
    /// When the request that is to be approved now was made, and its place among the decisions.
    chosen: Option<(Option<Timestamp>, usize)>,
}

struct Undecided {
    name: String,
    uid: String,
    node: Option<NodeName>,
    created: Option<Timestamp>,
    claim: Result<Claim, Hold>,
}

/// What the ledger says of an approval. It is stored from before the API server is asked until the
/// outcome is known.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    pub csr: String,
    pub uid: String,
    pub node: NodeName,
    pub names: Vec<String>,
    pub key_sha256: Fingerprint,
}

#[derive(Debug, Clone)]
pub struct Decision {
    pub csr: String,
    pub node: Option<NodeName>,
    /// `None` if its kubelet has had a later request approved.
    pub awaited_since: Option<Timestamp>,
    pub outcome: Result<Approval, Hold>,
}

impl Listing {
    /// `read_contents` is `None` while approval is off.
    pub fn add(
        &mut self,
        request: Request,
        read_contents: Option<impl FnOnce() -> Option<Contents>>,
        now: Timestamp,
    ) {
        let Request { stage, created, .. } = request;
        let is_recent = created.is_none_or(|created| now.since(created) < RECENT);
        if is_recent && read_contents.is_some() {
            self.count_recent(&request);
        }
        match stage {
            Stage::Issued => return,
            Stage::Denied => return self.counts.denied += 1,
            Stage::Failed => return self.counts.failed += 1,
            Stage::Approved | Stage::Undecided => self.counts.pending += 1,
        }
        let node = request.node();
        let (reason, awaited_since) = match read_contents {
            _ if stage == Stage::Approved => (Reason::NotSigned, created),
            None => (Reason::ApprovalOff, created),
            Some(_) if !is_recent && node.is_some() => (Reason::Abandoned, None),
            Some(_) if self.undecided.len() == MAX_KEPT => (Reason::Queued, created),
            Some(read_contents) => {
                let claim = request.claim(read_contents());
                let (name, uid) = (text::clean(&request.name), text::clean(&request.uid));
                return self.undecided.push(Undecided { name, uid, node, created, claim });
            }
        };
        self.review.leave(&request.name, &reason.into(), awaited_since);
    }

    fn count_recent(&mut self, request: &Request) {
        self.recent_count += 1;
        let Some(node) = request.node() else { return };
        if self.recent_by_node.len() < MAX_KEPT || self.recent_by_node.contains_key(&node) {
            let recent = self.recent_by_node.entry(node).or_default();
            recent.count += 1;
            if matches!(request.stage, Stage::Approved | Stage::Issued) {
                recent.last_approved = recent.last_approved.max(request.created);
            }
        }
    }

    /// Whether any request is sound in itself, so that its surroundings are worth reading.
    pub fn has_claims(&self) -> bool {
        self.undecided.iter().any(|request| request.claim.is_ok())
    }

    pub fn flood(&self, joined_nodes: usize) -> Option<Hold> {
        let limit = FLOOD_BASE + FLOOD_FOR_EACH_NODE * joined_nodes;
        let detail = format!("over {limit} requests in an hour");
        (self.recent_count > limit).then(|| Reason::Flood.about(detail))
    }

    /// One for each undecided request, the newest first. `holders` is what stops all approval, if
    /// anything does.
    pub fn decide(&mut self, holders: Result<&Holders<'_>, Hold>) -> Vec<Decision> {
        let mut undecided = std::mem::take(&mut self.undecided);
        undecided.sort_by_key(|request| std::cmp::Reverse(request.created));
        let mut approvals = 0;
        let mut decisions = Vec::new();
        for Undecided { name, uid, node, created, claim } in undecided {
            let recent = node.as_ref().and_then(|node| self.recent_by_node.get_mut(node));
            let is_superseded = recent.as_ref().is_some_and(|own| own.last_approved > created);
            let outcome = claim.and_then(|claim| {
                holders.clone()?.judge(&claim)?;
                match recent {
                    _ if is_superseded => Err(Reason::Abandoned.into()),
                    Some(Recent { chosen: Some((later, _)), .. }) if *later > created => {
                        Err(Reason::Abandoned.into())
                    }
                    Some(own) if own.count > FLOOD_FROM_ONE_NODE => {
                        Err(Reason::NodeFlood.about(&claim.node))
                    }
                    Some(own) if approvals < APPROVALS_PER_POLL => {
                        approvals += 1;
                        own.chosen = Some((created, decisions.len()));
                        let names = claim.names.iter().map(ToString::to_string).collect();
                        let Claim { node, key_sha256, .. } = claim;
                        Ok(Approval { csr: name.clone(), uid, node, names, key_sha256 })
                    }
                    _ => Err(Reason::Queued.into()),
                }
            });
            let awaited_since = created.filter(|_| !is_superseded);
            decisions.push(Decision { csr: name, node, awaited_since, outcome });
        }
        decisions
    }

    /// `decisions` are as they turned out.
    pub fn conclude(mut self, decisions: &[Decision]) -> Reading {
        for decision in decisions {
            let Decision { csr, node, awaited_since, outcome: Err(hold) } = decision else {
                continue;
            };
            let chosen = node.as_ref().and_then(|node| self.recent_by_node.get(node)?.chosen);
            let successor = chosen.filter(|(created, _)| created > awaited_since);
            match successor.and_then(|(_, place)| Some(&decisions.get(place)?.outcome)) {
                Some(Ok(_)) => self.review.leave(csr, hold, None),
                // Its kubelet is still without a certificate, and has been since this request.
                Some(Err(failure)) if hold.reason == Reason::Abandoned => {
                    self.review.leave(csr, failure, *awaited_since);
                }
                _ => self.review.leave(csr, hold, *awaited_since),
            }
        }
        let oldest_pending = self.review.longest_wait().map(|(since, _)| since);
        Reading { counts: Counts { oldest_pending, ..self.counts }, review: self.review }
    }
}
