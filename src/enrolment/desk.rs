//! Gathers nodes' calls into batches, so that any number of them take one connection to the database.

use std::time::Duration;

use notafter_actors::ports::StoreError;
use notafter_model::enrolment::refusal::Refusal;
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};
use tonic::{Code, Status};

use crate::store::{
    self,
    enrolment::{Answer, Enrolments, Member, Visit},
};

const QUEUE: usize = 2048;
const BATCH: usize = 512;
/// Between batches, so that edits and inspections' results get their turn at the clusters' locks.
const PAUSE: Duration = Duration::from_millis(50);

type Waiting = (Visit, oneshot::Sender<Result<Box<Member>, Status>>);

pub struct Desk(mpsc::Sender<Waiting>);

impl Desk {
    pub fn open(store: Enrolments, max_nodes: usize) -> Self {
        let (sender, queue) = mpsc::channel(QUEUE);
        tokio::spawn(serve(store, queue, max_nodes));
        Self(sender)
    }

    pub async fn ask(&self, visit: Visit) -> Result<Box<Member>, Status> {
        let (reply, answer) = oneshot::channel();
        self.0.try_send((visit, reply)).map_err(|_| {
            Status::resource_exhausted(format!("{QUEUE} nodes are waiting already; try again"))
        })?;
        answer.await.map_err(|_| unavailable())?
    }
}

/// The cause stays in our log, since the caller may be anyone.
pub fn unavailable() -> Status {
    Status::unavailable("the controller can't use its database just now; try again")
}

async fn serve(store: Enrolments, mut queue: mpsc::Receiver<Waiting>, max_nodes: usize) {
    let mut waiting = Vec::new();
    let mut was_failing = false;
    loop {
        if waiting.is_empty() {
            let Some(first) = queue.recv().await else { return };
            waiting.push(first);
        }
        // Those who wait for a locked cluster don't count, so they keep no one else out.
        waiting.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(BATCH));
        // A renewal that its node gave up on must not replace the key of a later one.
        waiting.retain(|(_, reply): &Waiting| !reply.is_closed());

        let visits: Vec<_> = waiting.iter().map(|(visit, _)| visit).collect();
        match store.answer(&visits, max_nodes).await {
            Ok(answers) => {
                was_failing = false;
                waiting = waiting.into_iter().zip(answers).filter_map(deliver).collect();
            }
            Err(store::Error::Database(StoreError::Contended)) => {}
            Err(error) => {
                if !std::mem::replace(&mut was_failing, true) {
                    tracing::warn!(%error, "cannot enrol or renew nodes");
                }
                waiting.clear();
            }
        }
        sleep(PAUSE).await;
    }
}

/// Gives the visit back if it must wait.
fn deliver(((visit, reply), answer): (Waiting, Answer)) -> Option<Waiting> {
    let result = match answer {
        Answer::Later => return Some((visit, reply)),
        Answer::Welcome(member) => Ok(member),
        Answer::Refused(refusal) => Err(Status::new(code(refusal), refusal.to_string())),
    };
    let _ = reply.send(result);
    None
}

/// As enrolment.proto gives them.
fn code(refusal: Refusal) -> Code {
    match refusal {
        Refusal::UnknownToken
        | Refusal::TokenExpired
        | Refusal::TokenUsedUp
        | Refusal::TokenRevoked
        | Refusal::UnknownKey
        | Refusal::NodeRevoked
        | Refusal::AwayTooLong => Code::Unauthenticated,
        Refusal::TokenPredatesRevocation
        | Refusal::NoControlPlaneRight
        | Refusal::KeyTaken
        | Refusal::NotRenamed => Code::PermissionDenied,
        Refusal::NameTaken => Code::AlreadyExists,
        Refusal::ClusterFull
        | Refusal::Undecodable
        | Refusal::RevokedForAccount
        | Refusal::TooOften => Code::FailedPrecondition,
    }
}
