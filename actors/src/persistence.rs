//! The one writer of what the controller learns, and of the registry.
//!
//! It commits the outbox in batches, stores facts, and pulls in what the API and other replicas
//! have changed. Doing these in turn is what keeps the registry equal to the database.

mod results;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use notafter_model::health::{Facts, assess, tally::Census};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::time::{Instant, sleep_until};

pub use self::results::drain;
use self::results::{BATCH, RETRY};
use crate::{ports::StoreError, recorder::Submission, shared::Shared, task::Task};

/// Notifications get lost, so the fleet's revision is also read this often.
const PULL_INTERVAL: Duration = Duration::from_secs(2);
/// Facts that wait share one pull, for this long.
const FACTS_TURN: Duration = Duration::from_millis(100);
const TALLY_SPACING: Duration = Duration::from_secs(1);
/// A change is mostly followed by results, which a tally would hold up and they would void.
const TALLY_SPACING_AFTER_A_CHANGE: Duration = PULL_INTERVAL.saturating_mul(2);
/// With more nodes than this waiting, such as a new fleet, results may void each tally within a second.
const BACKLOG: usize = 1000;
const TALLY_SPACING_IN_A_BACKLOG: Duration = Duration::from_secs(30);

pub struct Persistence;

pub enum Message {
    Pull,
    Flush,
    Record(Box<Submission>),
}

pub struct State {
    shared: Arc<Shared>,
    next_pull: Instant,
    next_flush: Instant,
    tallied_at: Option<Instant>,
    failing: bool,
    wake: Option<Task>,
}

impl Actor for Persistence {
    type Msg = Message;
    type State = State;
    type Arguments = Arc<Shared>;

    async fn pre_start(
        &self,
        myself: ActorRef<Message>,
        shared: Arc<Shared>,
    ) -> Result<State, ActorProcessingErr> {
        myself.cast(Message::Pull)?;
        let now = Instant::now();
        Ok(State {
            shared,
            next_pull: now,
            next_flush: now,
            tallied_at: None,
            failing: false,
            wake: None,
        })
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let shared = state.shared.clone();
        let _writing = shared.writing.lock().await;
        let result = match message {
            Message::Pull => state.pull_and_tally().await,
            Message::Flush => state.flush().await,
            Message::Record(first) => state.record(*first).await,
        };
        state.log_change(&result);
        *shared.last_turn.lock() = Instant::now();
        state.wake = Some(Task::reply(&myself, state.next_message()));
        Ok(())
    }
}

impl State {
    fn next_message(&self) -> impl Future<Output = Message> + use<> {
        let Self { next_pull, next_flush, .. } = *self;
        let shared = self.shared.clone();
        async move {
            let filled = async {
                sleep_until(next_flush).await;
                shared.outbox.filled().await;
            };
            let mut facts = shared.ports.recorder.queue.lock().await;
            tokio::select! {
                () = shared.ports.fleet_changed.notified() => Message::Pull,
                () = sleep_until(next_pull) => Message::Pull,
                () = filled => Message::Flush,
                Some(submission) = facts.recv() => Message::Record(submission.into()),
            }
        }
    }

    fn log_change(&mut self, result: &Result<(), StoreError>) {
        let failing = result.is_err() || self.shared.cannot_write.load(Relaxed);
        match (result, std::mem::replace(&mut self.failing, failing)) {
            (Err(error), false) => tracing::warn!(%error, "serving the last stored state"),
            (Ok(()), true) if !failing => tracing::info!("the database is available"),
            _ => {}
        }
    }

    async fn flush(&mut self) -> Result<(), StoreError> {
        let pause = results::flush(&self.shared).await;
        self.shared.cannot_write.store(pause.is_err(), Relaxed);
        self.next_flush = Instant::now() + *pause.as_ref().unwrap_or(&RETRY);
        pause.map(drop)
    }

    /// Answers only after a pull, so that each sender's next decision sees what it stored.
    async fn record(&mut self, first: Submission) -> Result<(), StoreError> {
        let shared = self.shared.clone();
        let mut queue = shared.ports.recorder.queue.lock().await;
        let turn_ends = Instant::now() + FACTS_TURN;
        let mut receipts = Vec::new();
        let mut next = Some(first);
        while let Some((fact, reply)) = next.take() {
            // A job that was stopped has nothing more to say.
            if !reply.is_closed() {
                receipts.push((shared.ports.store.record(&fact).await, reply));
            }
            if Instant::now() < turn_ends {
                next = queue.try_recv().ok();
            }
        }
        let pulled = self.pull().await;
        for (receipt, reply) in receipts {
            let _ = reply.send(pulled.clone().and(receipt));
        }
        pulled
    }

    async fn pull_and_tally(&mut self) -> Result<(), StoreError> {
        let before = self.shared.registry.summary();
        self.pull().await?;
        let has_changed = self.shared.registry.summary() != before;
        // After a failed commit the registry may be behind; and a burst would void the tallies at once.
        let is_settled =
            !self.shared.cannot_write.load(Relaxed) && self.shared.outbox.len() < BATCH / 10;
        if is_settled && self.shared.ports.store.takes_writes() && self.is_tally_due(has_changed) {
            // Without a tally, a page reads the rows, so a failure costs only time.
            if let Err(error) = self.tally().await {
                tracing::debug!(%error, "cannot store the tallies");
            }
            self.tallied_at = Some(Instant::now());
        }
        Ok(())
    }

    fn is_tally_due(&self, has_changed: bool) -> bool {
        let spacing = if self.shared.inspections.queue().waiting() > BACKLOG {
            TALLY_SPACING_IN_A_BACKLOG
        } else if has_changed {
            TALLY_SPACING_AFTER_A_CHANGE
        } else {
            TALLY_SPACING
        };
        self.tallied_at.is_none_or(|last| last.elapsed() >= spacing)
    }

    async fn pull(&mut self) -> Result<(), StoreError> {
        let Shared { ports, registry, loaded, .. } = &*self.shared;
        let pulled = async {
            match ports.store.pull(&registry.known()).await {
                Err(StoreError::HistoryChanged) => {
                    self.recover().await?;
                    ports.store.pull(&registry.known()).await
                }
                pulled => pulled,
            }
        };
        let pulled = pulled.await;
        self.next_pull = Instant::now() + PULL_INTERVAL;
        if let Some(delta) = pulled? {
            let revision = delta.summary.revision;
            self.shared.announce(registry.apply_delta(delta));
            loaded.send_replace(Some(revision));
        }
        Ok(())
    }

    /// The registry is about to be replaced, and is all that remembers what the database lost.
    async fn recover(&self) -> Result<(), StoreError> {
        let Shared { ports, registry, suspects, .. } = &*self.shared;
        let now = self.shared.now();
        let mut maintained = Vec::new();
        for (cluster, nodes) in
            registry.snapshot().into_iter().flat_map(|snapshot| snapshot.clusters)
        {
            let troubled = nodes.iter().filter(|node| {
                let verdict = assess(Facts::Node(&cluster, node), &ports.policy, now);
                verdict.problems.iter().any(|problem| !problem.is_note())
            });
            suspects.lock().extend(troubled.map(|node| node.id));
            if cluster.maintenance.lock.is_some() || !cluster.maintenance.operations.is_empty() {
                maintained.push(cluster);
            }
        }
        ports.store.recover(&maintained).await
    }

    async fn tally(&self) -> Result<(), StoreError> {
        let Shared { ports, registry, .. } = &*self.shared;
        let now = self.shared.now();
        let mut tallies = Vec::new();
        for lease in ports.store.untallied(now).await? {
            let Some(cluster) = registry.cluster(lease) else { continue };
            let mut census = Census::new(&cluster, &ports.policy, now);
            for node in registry.nodes(lease) {
                census.add(&node);
            }
            let tally = census.finish();
            tallies.push((cluster, tally));
            if tallies.len() == BATCH {
                ports.store.store_tallies(&std::mem::take(&mut tallies)).await?;
            }
        }
        if tallies.is_empty() { Ok(()) } else { ports.store.store_tallies(&tallies).await }
    }
}
