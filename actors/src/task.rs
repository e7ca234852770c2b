//! Background work that ends with its owner.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use ractor::{ActorRef, Message};

/// Aborted when dropped. ractor's own timers outlive their actor.
pub struct Task(tokio::task::AbortHandle);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }

    /// Sends the result to the actor. A panic in the work kills the actor, so that its supervisor
    /// restarts it and it never waits for an answer that can't come.
    pub fn reply<M: Message>(
        to: &ActorRef<M>,
        work: impl Future<Output = M> + Send + 'static,
    ) -> Self {
        let actor = to.clone();
        Self::spawn(AssertUnwindSafe(work).catch_unwind().map(move |result| match result {
            Ok(message) => drop(actor.cast(message)),
            Err(_) => actor.kill(),
        }))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
