//! Where this node reaches its cluster's API server, which is the only one that it relays to.

use anyhow::Context;
use notafter_formats::kubeconfig;
use notafter_model::{credentials::Layout, names::Address};

use super::{ADMIN_CONF, layouts, setup::Host};
use crate::host::root::Root;

/// By the kubelet's kubeconfig, or on a control plane with no kubelet by the admin's.
pub fn api_server(root: &Root) -> anyhow::Result<Address> {
    let host = Host { root, is_partial: false, given_role: None, node_name: None };
    let (setup, _) = layouts::read_live_one(host);
    let folder = &setup.folder;
    let by_layout = match setup.layout {
        Layout::K3s | Layout::Rke2 => format!("{folder}/agent/kubelet.kubeconfig"),
        Layout::K0s => format!("{folder}/pki/admin.conf"),
        Layout::Kubeadm | Layout::Microk8s | Layout::Etcd => ADMIN_CONF.to_owned(),
    };
    let server_in = |path: &String| kubeconfig::access(&root.read(path).ok()?).ok()?.server;
    let server = setup.kubelet_kubeconfig.iter().chain([&by_layout]).find_map(server_in);
    let server = server.context("no kubeconfig on the relay's node names an API server")?;
    let url = server.parse::<http::Uri>().ok();
    let address = url.and_then(|url| {
        format!("{}:{}", url.host()?, url.port_u16().unwrap_or(443)).parse::<Address>().ok()
    });
    address.context("the server in the kubeconfig on the relay's node is not a URL")
}
