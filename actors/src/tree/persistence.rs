//! The one writer of the registry. It commits the outbox in batches, then updates the registry;
//! and it pulls in what the API and other replicas have changed. Doing both in turn is what keeps
//! the registry equal to the database.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::time::{Instant, sleep, sleep_until};

use super::Shared;
use crate::{outbox::Write, ports::StoreError, task::Task};

const BATCH: usize = 1000;
/// The least time between batches that are not full, so that a burst shares its commits.
const BATCH_SPACING: Duration = Duration::from_millis(100);
/// Notifications get lost, so the fleet's revision is also read this often.
const PULL_INTERVAL: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Persistence;

pub enum Message {
    Pull,
    Flush,
}

pub struct State {
    shared: Arc<Shared>,
    next_pull: Instant,
    next_flush: Instant,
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
        Ok(State { shared, next_pull: now, next_flush: now, failing: false, wake: None })
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let result = match message {
            Message::Pull => {
                let result = pull(&state.shared).await;
                state.next_pull = Instant::now() + PULL_INTERVAL;
                result
            }
            Message::Flush => {
                let result = flush(&state.shared).await;
                state.shared.cannot_write.store(result.is_err(), Relaxed);
                let pause = match result {
                    Err(_) => RETRY,
                    Ok(()) if state.shared.outbox.len() >= BATCH => Duration::ZERO,
                    Ok(()) => BATCH_SPACING,
                };
                state.next_flush = Instant::now() + pause;
                result
            }
        };
        let failing = result.is_err() || state.shared.cannot_write.load(Relaxed);
        match (&result, std::mem::replace(&mut state.failing, failing)) {
            (Err(error), false) => tracing::warn!(%error, "serving the last stored state"),
            (Ok(()), true) if !failing => tracing::info!("the database is available"),
            _ => {}
        }

        let (shared, next_pull, next_flush) =
            (state.shared.clone(), state.next_pull, state.next_flush);
        state.wake = Some(Task::reply(&myself, async move {
            let filled = async {
                sleep_until(next_flush).await;
                shared.outbox.filled().await;
            };
            tokio::select! {
                () = shared.ports.fleet_changed.notified() => Message::Pull,
                () = sleep_until(next_pull) => Message::Pull,
                () = filled => Message::Flush,
            }
        }));
        Ok(())
    }
}

async fn pull(shared: &Shared) -> Result<(), StoreError> {
    let _writing = shared.writing.lock().await;
    if let Some(delta) = shared.ports.store.pull(&shared.registry.known()).await? {
        let revision = delta.summary.revision;
        shared.announce(shared.registry.apply_delta(delta));
        shared.loaded.send_replace(Some(revision));
    }
    Ok(())
}

async fn flush(shared: &Shared) -> Result<(), StoreError> {
    let _writing = shared.writing.lock().await;
    let mut batch = shared.outbox.take(BATCH);
    let writes = &mut batch.writes;
    let mut count = writes.len();
    while count > 0 {
        match shared.ports.store.commit(&writes[..count]).await {
            Ok(kept) => {
                let committed = writes.drain(..count).zip(kept).filter(|(_, kept)| *kept);
                shared.registry.apply_writes(committed.map(|(write, _)| write));
            }
            Err(error @ StoreError::Unavailable(_)) => return Err(error),
            // Narrow the fault down to a cluster, then to a write, so that it stalls no other.
            Err(error) if count == 1 => {
                let cluster = shared.registry.cluster(writes.remove(0).lease());
                let cluster = cluster.as_ref().map(|cluster| cluster.name.as_str());
                tracing::error!(cluster, %error, "dropped a result that can't be stored");
            }
            Err(_) => {
                count = first_cluster(writes).min(count.div_ceil(2));
                continue;
            }
        }
        count = first_cluster(writes);
    }
    Ok(())
}

/// How many of the leading writes are for one cluster.
fn first_cluster(writes: &[Write]) -> usize {
    writes.chunk_by(|a, b| a.lease() == b.lease()).next().map_or(0, <[Write]>::len)
}

/// Commits all that waits, once the actor has been stopped.
pub async fn drain(shared: &Shared) -> Result<(), StoreError> {
    // The first flush also waits for the actor to put back a batch that it was cut short in.
    if flush(shared).await.is_err() {
        sleep(RETRY).await;
    }
    while !shared.outbox.is_empty() {
        flush(shared).await?;
    }
    Ok(())
}
