//! Puts a background loop under a supervisor.

use futures::future::BoxFuture;
use ractor::{Actor, ActorProcessingErr, ActorRef};

use crate::{ports::JobError, task::Task};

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
        ended.map_err(|error| crate::text::error_chain(&*error))?;
        Err("its loop ended".into())
    }
}
