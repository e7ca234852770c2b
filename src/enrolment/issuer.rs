//! Issues enrolled nodes' certificates, with a signer that is made when it is first needed.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use notafter_model::{
    enrolment::renew_in,
    time::{DAY, Timestamp},
};
use notafter_proto as pb;
use notafter_transport::{clock, identity::IdentityRole, proof::ProvenKey};
use tokio::sync::Mutex;

use crate::{
    identity::signer::Signer,
    store::enrolment::{Enrolments, Member},
};

/// How long one signer issues for.
const TERM: Duration = DAY.saturating_mul(7);

pub struct Issuer {
    store: Enrolments,
    lifetime: Duration,
    signer: Mutex<Option<Arc<Signer>>>,
}

impl Issuer {
    pub fn new(store: Enrolments, lifetime: Duration) -> Self {
        Self { store, lifetime, signer: Mutex::default() }
    }

    /// Of an identity that is asked for now. A certificate holds whole seconds.
    pub fn next_expiry(&self) -> Timestamp {
        Timestamp::from_seconds((clock::now() + self.lifetime).seconds())
    }

    /// A node is inspected as soon as it is stored, so the signer has to be trusted before that.
    pub async fn prepare(&self) -> anyhow::Result<()> {
        self.signer_until(self.next_expiry()).await.map(drop)
    }

    pub async fn issue(
        &self,
        member: &Member,
        key: &ProvenKey,
    ) -> anyhow::Result<pb::IssuedIdentity> {
        let enrolment = member.seat.enrolment.as_ref().context("the node is not enrolled")?;
        let mut roles =
            vec![IdentityRole::Agent(member.cluster.clone()), IdentityRole::Enrolled(enrolment.id)];
        if enrolment.control_plane {
            roles.push(IdentityRole::ControlPlane(member.cluster.clone()));
        }
        let signer = self.signer_until(enrolment.expires_at).await?;
        let now = clock::now();
        let life = enrolment.expires_at.since(now);
        Ok(pb::IssuedIdentity {
            certificate_chain: signer.sign(key, &roles, now, enrolment.expires_at)?.pem(),
            renew_in_seconds: renew_in(life, fastrand::f64()).as_secs(),
            lifetime_seconds: life.as_secs_f64().ceil() as u64,
        })
    }

    /// One that is trusted until then. No certificate outlasts its signer, which is how its term ends.
    async fn signer_until(&self, expiry: Timestamp) -> anyhow::Result<Arc<Signer>> {
        let mut held = self.signer.lock().await;
        let signer = match held.as_ref().filter(|signer| signer.expires_at >= expiry) {
            Some(signer) => signer.clone(),
            None => held.insert(Arc::new(Signer::new(clock::now(), expiry + TERM)?)).clone(),
        };
        // It is new, or the database has gone back to before it.
        if !self.store.trust().signers().certificates.contains(&signer.certificate) {
            self.store.add_signer(&signer).await?;
        }
        Ok(signer)
    }
}

#[cfg(test)]
mod tests {
    use notafter_model::{samples::POLICY, time::MINUTE};
    use notafter_testbed::postgres::Postgres;

    use super::*;
    use crate::store::Store;

    #[tokio::test]
    async fn a_signer_gives_way_at_the_end_of_its_term_and_stays_trusted() {
        let postgres = Postgres::new(false);
        let store = Store::new(postgres.url().parse().unwrap(), POLICY);
        let _membership = store.join(true).await.unwrap();
        let issuer = Issuer::new(store.enrolments.clone(), DAY);
        let expiry = issuer.next_expiry();

        let first = issuer.signer_until(expiry).await.unwrap();
        let at_the_end = issuer.signer_until(expiry + TERM).await.unwrap();
        let next = issuer.signer_until(expiry + TERM + MINUTE).await.unwrap();
        assert_eq!(at_the_end.certificate, first.certificate);
        assert_ne!(next.certificate, first.certificate);
        let trusted = &store.enrolments.trust().signers().certificates;
        assert!(trusted.contains(&first.certificate) && trusted.contains(&next.certificate));
    }
}
