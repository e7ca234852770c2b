//! What a node's owner lets the controller do there. Each is one flag of the agent.

use super::{Action, OperationKind};
use crate::{closed_set, credentials::Note};

closed_set! {
    #[derive(Default)]
    #[strum(serialize_all = "snake_case")]
    pub enum Consent {
        #[default]
        Renewal,
        CaExtension,
        KubeletRescue,
        KeyRotation,
    }
}

impl Consent {
    pub const fn flag(self) -> &'static str {
        match self {
            Self::Renewal => "--allow-renewal",
            Self::CaExtension => "--allow-ca-extension",
            Self::KubeletRescue => "--allow-kubelet-rescue",
            Self::KeyRotation => "--allow-key-rotation",
        }
    }

    /// Why a node that lacks it refuses.
    pub fn refusal(self) -> String {
        format!("its agent was started without {}", self.flag())
    }

    /// How a report says that the node has it.
    pub const fn note(self) -> Note {
        match self {
            Self::Renewal => Note::RenewalAllowed,
            Self::CaExtension => Note::CaExtensionAllowed,
            Self::KubeletRescue => Note::KubeletRescueAllowed,
            Self::KeyRotation => Note::KeyRotationAllowed,
        }
    }

    /// Extending a CA also renews whatever was cut short at its old date.
    pub fn covers(self, action: Action) -> bool {
        let own = action.consent();
        own == self || (self == Self::CaExtension && own != Self::KeyRotation)
    }
}

impl OperationKind {
    pub const fn consent(self) -> Consent {
        match self {
            Self::Renewal | Self::Rescue => Consent::Renewal,
            Self::CaExtension => Consent::CaExtension,
            Self::KubeletRescue => Consent::KubeletRescue,
            Self::KeyRotation => Consent::KeyRotation,
        }
    }

    /// A rescue's steps for kubelets need the consent to those.
    pub fn consent_for(self, action: Action) -> Consent {
        if self.consent().covers(action) { self.consent() } else { action.consent() }
    }
}

impl Action {
    /// The narrowest that covers it.
    pub const fn consent(self) -> Consent {
        use Action::*;
        match self {
            RenewAndRestart | RenewOnly | RestartEtcd | RestartRest => Consent::Renewal,
            SignCas | InstallCas | RestartControlPlane | PublishCa | RestartAddons => {
                Consent::CaExtension
            }
            RescueKubelet | ReviveKubelet | RestartKubelet => Consent::KubeletRescue,
            MakeKey | AddKey | PromoteKey | RewriteResources | CheckStoredKeys | RemoveOldKeys => {
                Consent::KeyRotation
            }
        }
    }

    /// Any other is asked only of an agent with the control-plane identity.
    pub const fn is_for_any_node(self) -> bool {
        matches!(self, Self::InstallCas | Self::RescueKubelet | Self::RestartKubelet)
    }
}
