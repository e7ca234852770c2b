//! Writes the fleet as a fleet file, as it arrives.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use clap::Args;
use notafter_proto as pb;
use notafter_transport::wire;
use serde_json::{Value, json};
use tonic::{Code, Streaming};

use super::{
    Found, Result,
    client::{Connection, next_page},
    output::listing,
};

/// No YAML, so that part of a fleet can't be applied with --prune.
const CUT_SHORT: &str = "] this export failed part of the way, and must not be applied\n";

/// Print a fleet file of all that operators have registered. It applies with no change
#[derive(Args)]
#[command(after_help = "Example:\n  notafter export > fleet.yaml")]
pub struct Export {}

impl Export {
    pub async fn run(self, connection: &Connection) -> Result {
        let mut client = connection.open().await?;
        let pages = match client.export(pb::ExportRequest {}).await {
            Err(status) if status.code() == Code::Unimplemented => {
                bail!(
                    "this replica is of 0.1.0, which has no export; finish upgrading the replicas"
                )
            }
            reply => reply?.into_inner(),
        };
        let written = write(pages).await;
        if written.is_err() {
            listing::write(CUT_SHORT).await?;
        }
        written.map(|()| Found::Fine)
    }
}

async fn write(mut pages: Streaming<pb::ExportResponse>) -> Result<()> {
    let mut next = next_page(&mut pages).await?;
    listing::write(if next.is_some() { "clusters:\n" } else { "clusters: []\n" }).await?;
    while let Some(page) = next {
        let mut text = String::new();
        if let Some(cluster) = page.cluster {
            text += &cluster_lines(cluster);
            text += if page.nodes.is_empty() { "" } else { "    nodes:\n" };
        }
        for node in &page.nodes {
            text += &node_line(node)?;
        }
        listing::write(&text).await?;
        next = next_page(&mut pages).await?;
    }
    Ok(())
}

/// Values are written as JSON, so that no tool reads a name such as `no` or `007` as anything else.
fn cluster_lines(cluster: pb::ClusterSpec) -> String {
    let pb::ClusterSpec {
        name,
        kubeconfig_secret,
        renewal,
        csr,
        csr_approval,
        certificates,
        tls_secrets,
        labels,
        windows,
    } = cluster;
    let settings = [
        ("kubeconfigSecret", json!(kubeconfig_secret)),
        ("renewal", json!(wire::decode_mode(renewal))),
        ("windows", json!(windows.map(|windows| windows.weekly))),
        ("csr", if csr_approval == Some(true) { json!("approve") } else { json!(csr) }),
        ("certificates", json!(certificates)),
        ("tlsSecrets", json!(tls_secrets.map(|namespaces| namespaces.names))),
        ("labels", json!((!labels.is_empty()).then(|| BTreeMap::from_iter(labels)))),
    ];
    let mut text = format!("  - name: {}\n", Value::from(name));
    for (key, value) in settings.iter().filter(|(_, value)| !value.is_null()) {
        text += &format!("    {key}: {value}\n");
    }
    text
}

fn node_line(node: &pb::NodeSpec) -> Result<String> {
    let role = wire::decode_role(node.role).with_context(|| {
        format!("{} has a role from a newer release; upgrade notafter", node.name)
    })?;
    let (name, address) = (json!(node.name), json!(node.address));
    let joined = if node.joined == Some(false) { ", joined: false" } else { "" };
    Ok(format!("      - {{name: {name}, address: {address}, role: {role}{joined}}}\n"))
}
