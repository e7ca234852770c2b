//! The command line of `notafter-agent` and of `notafter agent`.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Context;
use clap::{ArgGroup, Args};
use notafter_model::{
    fleet::names::{DEFAULT_AGENT_PORT, NodeName},
    operations::Consent,
};
use notafter_transport::{
    runtime::{Threads, block_on},
    serve,
    telemetry::LogFormat,
};

use crate::{
    host::root::Root,
    inspect::Scope,
    link::{self, Identification, enrolment::JoinFlags},
    steps::Permits,
};

const NO_IDENTITY: &str = "give --tls-dir, which `notafter pki issue agent` makes, \
                           or --join with a token from `notafter token create`";

/// Serve this node's certificate dates to the controller. Needs --join or --tls-dir
#[derive(Args)]
#[command(after_help = "\
Examples:
  notafter agent --join notafter.example.com:15004 --token-file token --node-name cp-1
  notafter agent --listen 0.0.0.0:15005 --tls-dir /etc/notafter/tls --node-name cp-1")]
#[command(group(ArgGroup::new("renews").multiple(true).args(["allow_renewal", "allow_ca_extension"])))]
pub struct Flags {
    /// IP:PORT, or an IP address alone for port 15005
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:15005", value_parser = |text: &str| serve::parse_address(text, Some(DEFAULT_AGENT_PORT)))]
    listen: SocketAddr,
    /// The directory that stands for the node's /
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// This node's name. Requests that are meant for any other are refused
    #[arg(long, value_name = "NAME")]
    node_name: Option<NodeName>,
    #[command(flatten)]
    join: JoinFlags,
    #[command(flatten)]
    scope: Scope,
    /// Also report each certificate's subject, issuer, names, serial and key type, for `notafter certs`
    #[arg(long)]
    report_metadata: bool,
    /// Let the controller renew certificates and restart the control plane
    #[arg(long)]
    allow_renewal: bool,
    /// Let the controller extend the cluster's CAs, renew what they cut short, and restart what uses them
    #[arg(long)]
    allow_ca_extension: bool,
    /// Let the controller give this kubelet a new certificate, and on a control plane, sign other kubelets'
    #[arg(long)]
    allow_kubelet_rescue: bool,
    /// Let the controller rotate etcd's encryption key and restart the API server
    #[arg(long)]
    allow_key_rotation: bool,
    /// The program that renews
    #[arg(long, value_name = "PATH", default_value = "kubeadm", requires = "renews")]
    kubeadm: PathBuf,
    /// The program to run with `restart kubelet` [default: systemctl, if --root is /]
    #[arg(long, value_name = "PATH")]
    systemctl: Option<PathBuf>,
    /// Let the controller fetch admin.conf, key included
    #[arg(long)]
    allow_kubeconfig_export: bool,
    /// text or json
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

impl Flags {
    pub fn run(self, tls_dir: Option<PathBuf>) -> anyhow::Result<()> {
        let joining = self.join.joining(self.node_name.as_ref())?;
        let root = Root::new(&self.root)?;
        let given = [
            (Consent::Renewal, self.allow_renewal),
            (Consent::CaExtension, self.allow_ca_extension),
            (Consent::KubeletRescue, self.allow_kubelet_rescue),
            (Consent::KeyRotation, self.allow_key_rotation),
        ];
        let permits = Permits {
            consents: given
                .into_iter()
                .filter_map(|(consent, is_on)| is_on.then_some(consent))
                .collect(),
            kubeadm: self.kubeadm,
            systemctl: self
                .systemctl
                .or_else(|| root.is_whole_machine().then(|| "systemctl".into())),
        };
        let options = link::Options {
            listen: self.listen,
            root,
            node_name: self.node_name,
            scope: self.scope,
            report_metadata: self.report_metadata,
            permits,
            allow_kubeconfig_export: self.allow_kubeconfig_export,
        };
        block_on(Threads::One, "notafter-agent", self.log_format, async {
            let identification = match joining {
                Some(joining) => Identification::Enrolment(joining),
                None => Identification::hand_issued(&tls_dir.context(NO_IDENTITY)?)?,
            };
            link::run(options, identification).await
        })
    }
}
