//! What one node's step needs from another node: the CAs, a certificate or a key.
//!
//! The node that needs it makes a request, and the controller carries that to a supplier and the
//! parcel back. Until then nothing is stored or begun, so either side can start again.

use anyhow::{Context, bail};
use notafter_model::operations::{Action, Order, key_rotation::key_name};

use super::{
    Runner,
    authority::held::{self, Offer},
    encryption::sealed::{self, Party},
    kubelet_certificate::{self, Applicant},
};

pub enum Awaited {
    Authorities,
    Certificate(Box<Applicant>),
    Key(Party),
}

impl Awaited {
    /// `None` for an action that needs nothing.
    pub fn by(action: Action) -> anyhow::Result<Option<Self>> {
        Ok(Some(match action {
            Action::InstallCas => Self::Authorities,
            Action::RescueKubelet | Action::ReviveKubelet => {
                Self::Certificate(Applicant::new()?.into())
            }
            Action::AddKey => Self::Key(Party::new()?),
            _ => return Ok(None),
        }))
    }

    /// It holds no secret.
    pub fn request(&self) -> anyhow::Result<Vec<u8>> {
        match self {
            Self::Authorities => Ok(Vec::new()),
            Self::Certificate(applicant) => applicant.request(),
            Self::Key(party) => party.public_key(),
        }
    }
}

impl Runner {
    /// Answers another node's request. `order` is that node's.
    pub fn supply(&self, order: &Order, request: &[u8]) -> anyhow::Result<Vec<u8>> {
        match order.action {
            Action::InstallCas => Ok(serde_json::to_vec(&held::offer(&self.held_cas()?))?),
            Action::RescueKubelet | Action::ReviveKubelet => {
                let node = order.node.parse()?;
                let ca = self.held_cas()?.into_iter().find(|ca| ca.is_the_clusters());
                let ca = ca.context("the cluster's CA is not on this node")?;
                let certificate = kubelet_certificate::sign(&self.root, &ca, &node, request)?;
                tracing::info!(%node, operation = order.id, "signed a kubelet's certificate");
                Ok(certificate)
            }
            Action::AddKey => sealed::seal(&self.encryption()?.1, &key_name(&order.cycle), request),
            action => bail!("{action} needs nothing from another node"),
        }
    }

    /// Checks a parcel, and gives what the step is to work from.
    pub(super) fn open(
        &self,
        awaited: &Awaited,
        order: &Order,
        parcel: &[u8],
    ) -> anyhow::Result<Vec<u8>> {
        match awaited {
            Awaited::Authorities => {
                let offer: Offer = serde_json::from_slice(parcel).context("no CAs came")?;
                held::accept(&self.held_cas()?, &offer)?;
                Ok(parcel.to_vec())
            }
            Awaited::Certificate(applicant) => applicant.receive(parcel),
            Awaited::Key(party) => {
                let secrets = party.open(parcel, &self.encryption()?.1, &key_name(&order.cycle))?;
                Ok(serde_json::to_vec(&secrets)?)
            }
        }
    }
}
