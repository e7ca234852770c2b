//! The root supervisor: keeps a child running for everything that the registry says is ours.

use std::{collections::HashSet, sync::Arc};

use futures::FutureExt;
use notafter_model::fleet::Lease;
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};

use super::{
    children::{Children, Key},
    cluster::{self, ClusterActor},
    job::{self, JobActor},
    persistence::Persistence,
    shared::Shared,
};
use crate::registry::Touched;

pub struct Supervisor;

pub enum Message {
    Changed(Touched),
    Restart(Child),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Child {
    Persistence,
    Job(&'static str),
    Cluster(Lease),
}

impl Key for Child {
    fn kind(&self) -> &'static str {
        match self {
            Self::Persistence => "persistence",
            Self::Job(name) => name,
            Self::Cluster(_) => "cluster",
        }
    }
}

pub struct State {
    shared: Arc<Shared>,
    children: Children<Child>,
}

impl State {
    async fn reconcile(&mut self, myself: &ActorRef<Message>) -> Result<(), ActorProcessingErr> {
        let Self { shared, children } = self;
        let leader = shared.registry.summary().is_some_and(|summary| summary.leader);
        let leader_jobs = shared.ports.leader_jobs.iter().filter(|_| leader);
        let jobs: Vec<_> = shared.ports.jobs.iter().chain(leader_jobs).collect();
        let mut wanted: HashSet<_> =
            shared.registry.leases().into_iter().map(Child::Cluster).collect();
        wanted.extend(jobs.iter().map(|(name, _)| Child::Job(name)));
        wanted.insert(Child::Persistence);

        for child in children.keys().filter(|child| !wanted.contains(child)).collect::<Vec<_>>() {
            children.stop(child);
        }
        wanted.retain(|child| !children.contains(*child));
        for child in wanted {
            let (shared, parent) = (shared.clone(), myself.get_cell());
            match child {
                Child::Persistence => children.start(child, Persistence, shared, parent).await?,
                Child::Cluster(lease) => {
                    children.start(child, ClusterActor, (shared, lease), parent).await?;
                }
                Child::Job(name) => {
                    let Some((_, job)) = jobs.iter().find(|(each, _)| *each == name) else {
                        continue;
                    };
                    let job = job.clone();
                    let is_the_leaders =
                        shared.ports.leader_jobs.iter().any(|(each, _)| *each == name);
                    let work = match is_the_leaders {
                        true => job::while_leading(job, shared.ports.leading_until.clone()).boxed(),
                        false => async move { job.run().await }.boxed(),
                    };
                    children.start(child, JobActor, work, parent).await?;
                }
            }
        }
        Ok(())
    }
}

impl Actor for Supervisor {
    type Msg = Message;
    type State = State;
    type Arguments = Arc<Shared>;

    async fn pre_start(
        &self,
        myself: ActorRef<Message>,
        shared: Arc<Shared>,
    ) -> Result<State, ActorProcessingErr> {
        let tell = move |touched| drop(myself.cast(Message::Changed(touched)));
        *shared.on_change.lock() = Some(Box::new(tell));
        shared.announce(Touched::new());
        Ok(State { shared, children: Children::default() })
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Restart(child) => state.children.end_backoff(child),
            Message::Changed(touched) => {
                for (lease, nodes) in touched {
                    state.children.send(Child::Cluster(lease), cluster::Message::Changed(nodes));
                }
            }
        }
        state.reconcile(&myself).await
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
