//! Gathers what the model needs to judge a tenant's CSRs, and approves those that it accepts.

use std::{sync::Arc, time::Duration};

use notafter_actors::{fact::Fact, recorder::Recorder};
use notafter_model::{
    fleet::{
        Cluster, Node,
        csr::{
            holders::{Holders, Surroundings},
            listing::{Approval, Decision, Listing},
            review::{Hold, Reason},
        },
    },
    ledger::csrs::ApprovalEnd,
};
use tokio::time::{Instant, timeout};

use super::{
    calls::{self, Current},
    surroundings,
};
use crate::kubernetes::{management::describe_untrusted, tenant::connection::Connection};

/// For reading the surroundings, and then again for acting on them, after which they are too old.
const DEADLINE: Duration = Duration::from_secs(30);

pub struct Approver<'a> {
    pub cluster: &'a Cluster,
    pub connection: &'a Connection,
    pub recorder: &'a Recorder,
}

fn unreadable(error: kube::Error) -> Hold {
    Reason::Unreadable.about(describe_untrusted(&error))
}

fn failed(error: kube::Error) -> Hold {
    Reason::ApprovalFailed.about(describe_untrusted(&error))
}

impl Approver<'_> {
    /// Changes nothing. The rights are checked if anything waits, or if `check_rights`.
    pub async fn decide(
        &self,
        listing: &mut Listing,
        nodes: &[Arc<Node>],
        check_rights: bool,
    ) -> Vec<Decision> {
        let read = timeout(DEADLINE, self.surroundings(listing, nodes.len(), check_rights)).await;
        let late = || Reason::Unreadable.about(format!("it took over {DEADLINE:?}"));
        match read.unwrap_or_else(|_| Err(late())) {
            Ok(surroundings) => listing.decide(Ok(&Holders::new(&surroundings, nodes))),
            Err(hold) => listing.decide(Err(hold)),
        }
    }

    async fn surroundings(
        &self,
        listing: &mut Listing,
        joined_nodes: usize,
        check_rights: bool,
    ) -> Result<Surroundings, Hold> {
        if check_rights || listing.has_claims() {
            // They stay missing until they are seen to be there.
            listing.review.missing_rights = self.cluster.csr.review.missing_rights.clone();
            listing.review.missing_rights =
                calls::missing_rights(&self.connection.client).await.map_err(unreadable)?;
        }
        if let Some(flood) = listing.flood(joined_nodes) {
            return Err(flood);
        }
        if let Some(right) = listing.review.missing_rights.first() {
            return Err(Reason::RightMissing.about(right));
        }
        if let Some(lock) = &self.cluster.maintenance.lock {
            return Err(Reason::Locked.about(&lock.holder));
        }
        if !listing.has_claims() {
            return Ok(Surroundings::default());
        }
        surroundings::read(self.connection).await.map_err(|why| Reason::Unreadable.about(why))
    }

    /// Ends, in the ledger, an approval that a crash or a lost answer left open.
    pub async fn settle(&self, approval: &Approval) -> Result<(), Hold> {
        let found = Current::fetch(&self.connection.client, approval).await.map_err(unreadable)?;
        self.record_end(approval, Current::end(found.as_ref())).await
    }

    /// Puts a hold in place of each approval that does not go through.
    pub async fn carry_out(&self, decisions: &mut [Decision]) {
        let deadline = Instant::now() + DEADLINE;
        for decision in decisions {
            let Ok(approval) = &decision.outcome else { continue };
            let approved = match Instant::now() < deadline {
                true => self.approve(approval, deadline).await,
                false => Err(Reason::Queued.into()),
            };
            if let Err(hold) = approved {
                decision.outcome = Err(hold);
            }
        }
    }

    async fn approve(&self, approval: &Approval, deadline: Instant) -> Result<(), Hold> {
        let client = &self.connection.client;
        let found = Current::fetch(client, approval).await.map_err(failed)?;
        // Someone else has dealt with it.
        let Some(current) = found.filter(Current::is_undecided) else { return Ok(()) };
        // So that a refusal which comes every minute does not fill the ledger.
        current.approve(client, &approval.csr, true).await.map_err(failed)?;
        if Instant::now() >= deadline {
            return Err(Reason::Queued.into());
        }

        let begun =
            Fact::CsrApprovalBegun { lease: self.cluster.lease, approval: approval.clone() };
        if !self.record(begun).await? {
            return Err(Reason::Queued.into());
        }
        if let Err(error) = current.approve(client, &approval.csr, false).await {
            // Any other failure may still land, so the next poll finds out.
            if matches!(&error, kube::Error::Api(status) if (400..500).contains(&status.code)) {
                self.settle(approval).await?;
            }
            return Err(failed(error));
        }
        let Approval { csr, node, .. } = approval;
        tracing::info!(cluster = %self.cluster.name, %node, csr, "approved a kubelet-serving CSR");
        // If this fails, the next poll settles it.
        let _ = self.record_end(approval, ApprovalEnd::Approved).await;
        Ok(())
    }

    async fn record_end(&self, approval: &Approval, end: ApprovalEnd) -> Result<(), Hold> {
        let (lease, uid) = (self.cluster.lease, approval.uid.clone());
        self.record(Fact::CsrApprovalEnded { lease, uid, end }).await.map(drop)
    }

    async fn record(&self, fact: Fact) -> Result<bool, Hold> {
        self.recorder.record(fact).await.map_err(|error| Reason::ApprovalFailed.about(error))
    }
}
