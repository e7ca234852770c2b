//! The certificates that a scheduled renewal will reach too late, because of their cluster's windows.

use std::io;

use notafter_actors::registry::Snapshot;
use notafter_model::{
    credentials::Role,
    fleet::Policy,
    health::{Facts, Fault, assess},
    time::Timestamp,
};

use super::{
    families::{PREFIX, header},
    output::Output,
};

const NAME: &str = "certificate_expires_before_window";

/// Only control-plane nodes can have one, so the summary has them all too.
pub fn render(
    out: &mut Output,
    snapshot: &Snapshot,
    policy: &Policy,
    now: Timestamp,
) -> io::Result<()> {
    out.push(&header(NAME));
    for (cluster, nodes) in snapshot.clusters.iter().filter(|(each, _)| !each.windows.is_empty()) {
        for node in nodes.iter().filter(|node| node.role == Role::ControlPlane) {
            for problem in assess(Facts::Node(cluster, node), policy, now).problems {
                if let Fault::ExpiresBeforeWindow { credential, is_scheduled: true, .. } =
                    problem.fault
                {
                    let labels = format!(
                        "{{tenant_cluster=\"{}\",node=\"{}\",credential=\"{credential}\"}} ",
                        cluster.name, node.name
                    );
                    out.sample(&[PREFIX, NAME, &labels], 1);
                }
            }
        }
        out.emit_if_full()?;
    }
    Ok(())
}
