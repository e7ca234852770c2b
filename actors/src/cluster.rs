//! One owned cluster: supervises its nodes, its operation and its jobs, and reads its CSRs and
//! the certificates inside it.

mod csrs;
mod objects;
mod witnesses;

use std::sync::Arc;

use futures::FutureExt;
use notafter_model::fleet::{Lease, NodeId};
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};

use self::{csrs::CsrPoll, objects::ObjectPoll, witnesses::Witnesses};
use super::{
    children::{Children, Key},
    job::JobActor,
    node::{self, Family, NodeActor},
    shared::Shared,
};
use crate::{
    operation::{self, OperationActor},
    task::Task,
};

pub struct ClusterActor;

pub enum Message {
    Started,
    /// The cluster's entry in the registry has changed, and so have these nodes.
    Changed(Vec<NodeId>),
    /// A node that answered last time has not.
    NodeLost(NodeId),
    Restart(Child),
    Due,
    CsrsRead(Box<csrs::Read>),
    ObjectsRead(Box<objects::Read>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Child {
    Node(NodeId),
    Operation,
    Job(&'static str),
}

impl Key for Child {
    fn kind(&self) -> &'static str {
        match self {
            Self::Node(_) => "node",
            Self::Operation => "operation",
            Self::Job(name) => name,
        }
    }
}

pub struct State {
    family: Arc<Family>,
    children: Children<Child>,
    csrs: CsrPoll,
    objects: ObjectPoll,
    witnesses: Witnesses,
    timer: Option<Task>,
}

impl State {
    async fn sync(
        &mut self,
        child: Child,
        myself: &ActorRef<Message>,
    ) -> Result<(), ActorProcessingErr> {
        let (shared, lease) = (self.family.shared.clone(), self.family.lease);
        let parent = myself.get_cell();
        let Some(cluster) = shared.registry.cluster(lease) else { return Ok(()) };
        match child {
            Child::Node(id) => {
                let node = shared.registry.node(lease, id);
                if !node.is_some_and(|node| node.is_polled(&shared.ports.policy)) {
                    self.children.stop(child);
                } else if self.children.contains(child) {
                    self.children.send(child, node::Message::Changed);
                } else {
                    let arguments = (self.family.clone(), id);
                    self.children.start(child, NodeActor, arguments, parent).await?;
                }
            }
            Child::Operation => {
                if operation::next_turn(&cluster, &shared).is_none() {
                    self.children.stop(child);
                } else if self.children.contains(child) {
                    self.children.send(child, operation::Message::Changed);
                } else {
                    self.children.start(child, OperationActor, (shared, lease), parent).await?;
                }
            }
            Child::Job(name) => {
                let mut jobs = shared.ports.cluster_jobs.iter();
                match jobs.find(|(each, job)| *each == name && job.is_needed(&cluster)) {
                    None => self.children.stop(child),
                    Some(_) if self.children.contains(child) => {}
                    Some((_, job)) => {
                        let job = job.clone();
                        let registry = shared.registry.clone();
                        let work = async move { job.run(lease, registry).await }.boxed();
                        self.children.start(child, JobActor, work, parent).await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The children that follow the cluster's own row, and those of these nodes.
    fn children_for(&self, nodes: Vec<NodeId>) -> Vec<Child> {
        let jobs = self.family.shared.ports.cluster_jobs.iter().map(|(name, _)| Child::Job(name));
        jobs.chain([Child::Operation]).chain(nodes.into_iter().map(Child::Node)).collect()
    }

    /// Starts the reads that are due, and sets a timer for the rest.
    fn advance(&mut self, myself: &ActorRef<Message>) {
        let Family { shared, lease, .. } = &*self.family;
        let Some(cluster) = shared.registry.cluster(*lease) else { return };
        let csrs_due = self.csrs.advance(shared, &cluster, myself, Message::CsrsRead);
        let objects_due = self.objects.advance(shared, &cluster, myself, Message::ObjectsRead);
        let due = csrs_due.into_iter().chain(objects_due).min();
        self.timer =
            due.map(|due| Task::reply(myself, shared.sleep_until(due).map(|()| Message::Due)));
    }
}

impl Actor for ClusterActor {
    type Msg = Message;
    type State = State;
    type Arguments = (Arc<Shared>, Lease);

    async fn pre_start(
        &self,
        myself: ActorRef<Message>,
        (shared, lease): Self::Arguments,
    ) -> Result<State, ActorProcessingErr> {
        myself.cast(Message::Started)?;
        let cluster = shared.registry.cluster(lease);
        let csrs = CsrPoll::resume(
            cluster.as_ref().map(|cluster| cluster.csr.clone()).unwrap_or_default(),
        );
        let objects =
            ObjectPoll::resume(cluster.map(|cluster| cluster.objects.clone()).unwrap_or_default());
        let on_loss = move |node| {
            let _ = myself.cast(Message::NodeLost(node));
        };
        Ok(State {
            family: Arc::new(Family { shared, lease, on_loss: Box::new(on_loss) }),
            children: Children::default(),
            csrs,
            objects,
            witnesses: Witnesses::default(),
            timer: None,
        })
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let (shared, lease) = (state.family.shared.clone(), state.family.lease);
        let _turn = match message {
            Message::Started => Some(shared.starting.acquire().await?),
            _ => None,
        };
        let mut changed = Vec::new();
        match message {
            Message::Started => changed = state.children_for(shared.registry.node_ids(lease)),
            Message::Changed(nodes) => changed = state.children_for(nodes),
            Message::NodeLost(lost) => {
                for witness in state.witnesses.after_loss_of(lost, &shared, lease) {
                    state.children.send(Child::Node(witness), node::Message::Doubted);
                }
            }
            Message::Restart(child) => {
                state.children.end_backoff(child);
                changed.push(child);
            }
            Message::CsrsRead(read) => state.csrs.record(&shared, lease, *read),
            Message::ObjectsRead(read) => state.objects.record(&shared, lease, *read),
            Message::Due => {}
        }
        state.advance(&myself);
        for child in changed {
            // Boxed, so that an idle cluster does not hold room for starting an actor.
            Box::pin(state.sync(child, &myself)).await?;
            // Starting an actor never waits, and a large cluster must not hold the thread.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Message>,
        event: SupervisionEvent,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        state.children.supervise(event, &myself, Message::Restart);
        Ok(())
    }
}
