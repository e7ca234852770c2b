//! A queue for reads that are heavy, so that a crowd of them starves nothing else.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::error::{Error, Result};

const AT_ONCE: usize = 2;
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// The right to make one heavy read, until it is dropped.
pub type Turn = OwnedSemaphorePermit;

#[derive(Clone)]
pub struct Turns {
    /// What takes turns, in the plural.
    what: &'static str,
    turns: Arc<Semaphore>,
}

impl Turns {
    pub fn new(what: &'static str) -> Self {
        Self { what, turns: Arc::new(Semaphore::new(AT_ONCE)) }
    }

    pub async fn take(&self) -> Result<Turn> {
        let turn = timeout(LONGEST_WAIT, self.turns.clone().acquire_owned()).await;
        turn.ok().and_then(Result::ok).ok_or_else(|| {
            let what = self.what;
            Error::Busy(format!("a replica runs {AT_ONCE} {what} at once, and this one had no turn in {LONGEST_WAIT:?}; try again"))
        })
    }
}
