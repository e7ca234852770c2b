//! The objects inside a cluster in words: what each is, and what its loss breaks.

use super::expiry;
use crate::{
    fleet::objects::{Condition, ObjectKind},
    health::Troubled,
    time::Timestamp,
};

impl Troubled {
    pub(super) fn summary(&self, now: Timestamp) -> String {
        let state = match self.object.condition {
            Condition::Dated(life) => expiry(life.not_after, now),
            Condition::Unreadable => "holds no usable certificate".into(),
            Condition::Refused => "is refused by the API server".into(),
        };
        let caveat = if self.confirmed { "" } else { ", when last seen" };
        format!("{} {state}{caveat}; {}", self.subject(), self.consequence())
    }

    fn subject(&self) -> String {
        use ObjectKind::*;
        let name = &self.object.name;
        match self.kind {
            ValidatingWebhook => format!("the caBundle of the validating webhook {name}"),
            MutatingWebhook => format!("the caBundle of the mutating webhook {name}"),
            ApiService if self.object.condition == Condition::Refused => {
                format!("the certificate of the APIService {name}")
            }
            ApiService => format!("the caBundle of the APIService {name}"),
            ConversionWebhook => format!("the conversion webhook's caBundle in the CRD {name}"),
            ClusterInfo | ExtensionAuthentication => format!("the CA in {name}"),
            TlsSecret => format!("the Secret {name}"),
            ApiEndpoint => "the certificate that its API endpoint serves".into(),
            KubeconfigCa => "the CA in its kubeconfig".into(),
            KubeconfigClient => "the client certificate in its kubeconfig".into(),
            KubeconfigToken => "the token in its kubeconfig".into(),
        }
    }

    fn consequence(&self) -> &'static str {
        use ObjectKind::*;
        match self.kind {
            ValidatingWebhook | MutatingWebhook if self.object.fails_open => {
                "it fails open, so without it requests pass unchecked"
            }
            ValidatingWebhook | MutatingWebhook => {
                "it fails closed, so without it every request that it matches is refused"
            }
            ApiService => "without it that API is down, and no namespace can be deleted",
            ConversionWebhook => {
                "without it those objects can't be read or written in another version"
            }
            ClusterInfo => "without it no node can join",
            ExtensionAuthentication => "without it aggregated APIs refuse their callers",
            TlsSecret => "without it whatever uses that Secret is refused",
            ApiEndpoint => "without it no client can reach the cluster there",
            KubeconfigCa | KubeconfigClient | KubeconfigToken => {
                "without it notafter can't see into the cluster"
            }
        }
    }
}

pub(super) fn renewal_step(kind: ObjectKind) -> &'static str {
    use ObjectKind::*;
    match kind {
        ValidatingWebhook | MutatingWebhook | ApiService | ConversionWebhook => {
            "have its issuer renew the certificate and the caBundle"
        }
        ClusterInfo | ExtensionAuthentication => "put the cluster's present CA there",
        TlsSecret => "see why its issuer has not renewed it",
        ApiEndpoint => "renew the load balancer's certificate, or the API servers'",
        KubeconfigCa | KubeconfigClient | KubeconfigToken => "replace the kubeconfig",
    }
}
