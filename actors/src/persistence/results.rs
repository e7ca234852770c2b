//! Commits the outbox, a batch at a time. The caller holds [`Shared::writing`].

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    outbox::Write,
    ports::{Fate, StoreError},
    shared::Shared,
};

pub const BATCH: usize = 1000;
pub const RETRY: Duration = Duration::from_secs(1);
/// The least time between batches that are not full, so that a burst shares its commits.
const BATCH_SPACING: Duration = Duration::from_millis(100);
/// Writes that wait for an edit must not keep the database busy meanwhile.
const DEFERRAL_SPACING: Duration = Duration::from_millis(20);

/// Gives how long to wait before the next batch.
pub async fn flush(shared: &Shared) -> Result<Duration, StoreError> {
    let mut batch = shared.outbox.take(BATCH);
    let writes = &mut batch.writes;
    let mut deferred_any = false;
    let mut count = writes.len();
    while count > 0 {
        match shared.ports.store.commit(&writes[..count]).await {
            Ok(fates) => {
                let mut stored = Vec::with_capacity(count);
                for (write, fate) in writes.drain(..count).zip(fates) {
                    match fate {
                        Fate::Stored => stored.push(write),
                        Fate::Deferred => {
                            deferred_any = true;
                            shared.outbox.put_back(write);
                        }
                        Fate::Dropped => {}
                    }
                }
                shared.registry.apply_writes(stored);
            }
            // Narrow the fault down to a cluster, then to a write, so that it stalls no other.
            Err(StoreError::BadData(_)) if count > 1 => {
                count = first_cluster(writes).min(count.div_ceil(2));
                continue;
            }
            Err(error @ StoreError::BadData(_)) => {
                let cluster = shared.registry.cluster(writes.remove(0).lease());
                let cluster = cluster.as_ref().map(|cluster| cluster.name.as_str());
                tracing::error!(cluster, %error, "dropped a result that can't be stored");
            }
            Err(error) => return Err(error),
        }
        count = first_cluster(writes);
    }
    Ok(if shared.outbox.len() < BATCH {
        BATCH_SPACING
    } else if deferred_any {
        DEFERRAL_SPACING
    } else {
        Duration::ZERO
    })
}

/// How many of the leading writes are for one cluster.
fn first_cluster(writes: &[Write]) -> usize {
    let mut by_cluster = writes.chunk_by(|left, right| left.lease() == right.lease());
    by_cluster.next().map_or(0, <[Write]>::len)
}

/// Offers the database each write that waits, once the actor has been stopped. It does not wait
/// for an edit to end, since that would delay the hand-over.
pub async fn drain(shared: &Shared) -> Result<(), StoreError> {
    // This also waits for the actor to put back a batch that it was cut short in.
    let _writing = shared.writing.lock().await;
    if flush(shared).await.is_err() {
        sleep(RETRY).await;
    }
    for _ in 0..shared.outbox.len().div_ceil(BATCH) {
        flush(shared).await?;
    }
    Ok(())
}
