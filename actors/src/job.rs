//! Puts a background loop under a supervisor.

use std::sync::Arc;

use futures::future::BoxFuture;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{
    ports::{Job, JobError},
    task::Task,
};

pub struct JobActor;

impl Actor for JobActor {
    type Msg = Result<(), JobError>;
    type State = Task;
    type Arguments = BoxFuture<'static, Self::Msg>;

    async fn pre_start(
        &self,
        myself: ActorRef<Self::Msg>,
        work: Self::Arguments,
    ) -> Result<Task, ActorProcessingErr> {
        Ok(Task::reply(&myself, work))
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        ended: Self::Msg,
        _: &mut Task,
    ) -> Result<(), ActorProcessingErr> {
        ended.map_err(|error| notafter_model::text::error_chain(&*error))?;
        Err("its loop ended".into())
    }
}

/// Runs the job only while the right to lead lasts. A replica that is cut off from the database
/// can't learn of its successor, so it must stop by its own clock.
pub async fn while_leading(
    job: Arc<dyn Job>,
    mut until: watch::Receiver<Option<Instant>>,
) -> Result<(), JobError> {
    loop {
        until.wait_for(|end| end.is_some_and(|end| end > Instant::now())).await?;
        tokio::select! {
            // After a pause of the whole process, the job must not get one more turn.
            biased;
            () = lapse(&until) => tracing::warn!("this replica's lead ran out; stopping a job of the leader"),
            ended = job.run() => return ended,
        }
    }
}

async fn lapse(until: &watch::Receiver<Option<Instant>>) {
    let current_end = || until.borrow().filter(|end| *end > Instant::now());
    while let Some(end) = current_end() {
        sleep_until(end).await;
    }
}
