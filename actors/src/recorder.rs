//! Hands a [`Fact`] to the persistence actor, and waits until it is stored.

use std::sync::Arc;

use tokio::sync::{Mutex, mpsc, oneshot};

use crate::{fact::Fact, ports::StoreError};

/// Any more wait with their senders, each of which has one at most.
const QUEUED: usize = 64;

/// Whether the fact changed anything.
pub(crate) type Receipt = Result<bool, StoreError>;
pub(crate) type Submission = (Fact, oneshot::Sender<Receipt>);

/// The queue is shared rather than the actor's mailbox, so it is bounded and outlives a restart.
#[derive(Clone)]
pub struct Recorder {
    sender: mpsc::Sender<Submission>,
    pub(crate) queue: Arc<Mutex<mpsc::Receiver<Submission>>>,
}

impl Default for Recorder {
    fn default() -> Self {
        let (sender, queue) = mpsc::channel(QUEUED);
        Self { sender, queue: Arc::new(Mutex::new(queue)) }
    }
}

impl Recorder {
    /// Says whether the fact changed anything. If it did, the registry shows that already.
    pub async fn record(&self, fact: Fact) -> Receipt {
        let (reply, receipt) = oneshot::channel();
        // We hold the receiver too, so the queue is never closed.
        let _ = self.sender.send((fact, reply)).await;
        let interrupted = |_| StoreError::Unavailable("its writer was restarted".into());
        receipt.await.map_err(interrupted)?
    }
}
