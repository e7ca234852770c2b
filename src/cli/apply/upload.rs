//! Sends a fleet to the controller, and takes what that changed.

use std::time::Duration;

use anyhow::{Context, bail};
use futures::{Stream, StreamExt};
use indicatif::{ProgressBar, ProgressFinish};
use notafter_proto as pb;
use tonic::Code;

use super::{
    changes::Changes,
    fleet_file::{Cluster, Node},
    sources::Sources,
};
use crate::cli::{
    Result,
    client::{Client, Connection, next_page},
    output,
};

/// With the longest names, this many fill under half of a message.
const NODES_PER_MESSAGE: usize = 2000;

#[derive(Clone, Copy)]
pub struct Terms {
    pub prune: bool,
    pub dry_run: bool,
    pub max_removals: Option<u64>,
    /// Whether counts will do, from a replica that can give no more.
    pub may_only_count: bool,
}

pub struct Upload {
    client: Client,
    messages: Vec<pb::ApplyRequest>,
    pub progress: ProgressBar,
}

impl Upload {
    pub async fn prepare(sources: &Sources, connection: &Connection) -> Result<Self> {
        let progress = ProgressBar::new_spinner()
            .with_message("Reading")
            .with_finish(ProgressFinish::AndClear);
        progress.enable_steady_tick(Duration::from_millis(100));
        let clusters = sources.load()?.into_iter().flat_map(|part| part.clusters);
        let messages = clusters.flat_map(messages).collect();
        Ok(Self { client: connection.open_for_long_work().await?, messages, progress })
    }

    /// The whole answer is read before any is printed, so that a pager holds up no one's apply.
    pub async fn send(&mut self, terms: Terms) -> Result<Changes> {
        let mut pages = match self.client.apply_and_list(self.stream(terms)).await {
            Err(status) if status.code() == Code::Unimplemented => {
                return self.send_to_old_replica(terms).await;
            }
            reply => reply?.into_inner(),
        };
        let first = next_page(&mut pages).await?.context("the controller sent no answer")?;
        let mut named = first.changes;
        while let Some(page) = next_page(&mut pages).await? {
            named.extend(page.changes);
        }
        Ok(Changes { summary: first.summary.unwrap_or_default(), named: Some(named) })
    }

    /// 0.1.0 would pass over a field that it does not know, and remove without limit.
    async fn send_to_old_replica(&mut self, terms: Terms) -> Result<Changes> {
        if !terms.may_only_count || terms.max_removals.is_some() {
            bail!(
                "this replica is of 0.1.0, which can't name changes or keep to --max-removals; \
                 nothing was changed. Finish upgrading the replicas"
            );
        }
        let summary = self.client.apply(self.stream(terms)).await?.into_inner();
        let caveat =
            "This replica is of 0.1.0: it only counts changes, and passes over newer settings.";
        self.progress.suspend(|| output::note(caveat));
        Ok(Changes { summary, named: None })
    }

    fn stream(&self, terms: Terms) -> impl Stream<Item = pb::ApplyRequest> + use<> {
        let Terms { prune, dry_run, max_removals, .. } = terms;
        let mut messages = self.messages.clone();
        messages.push(pb::ApplyRequest {
            last: true,
            prune,
            dry_run,
            max_removals,
            ..Default::default()
        });
        let (total, progress) = (messages.len(), self.progress.clone());
        futures::stream::iter(messages).enumerate().map(move |(index, message)| {
            progress.set_message(match message.last {
                true if dry_run => "Comparing".into(),
                true => "Applying".into(),
                false => format!("Sending: {}%", 100 * index / total),
            });
            message
        })
    }
}

/// The cluster with its first nodes, and then the rest of them.
fn messages(cluster: Cluster) -> Vec<pb::ApplyRequest> {
    let encode_page = |page: &[Node]| page.iter().map(Node::encode).collect();
    let mut pages = cluster.nodes().chunks(NODES_PER_MESSAGE).map(encode_page);
    let nodes = pages.next().unwrap_or_default();
    let first = pb::ApplyCluster { cluster: Some(cluster.encode()), nodes };
    let mut messages = vec![pb::ApplyRequest { clusters: vec![first], ..Default::default() }];
    messages.extend(pages.map(|more_nodes| pb::ApplyRequest { more_nodes, ..Default::default() }));
    messages
}
