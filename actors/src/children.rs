//! One-for-one supervision with backoff, which ractor leaves to its users.

use std::{collections::HashMap, hash::Hash, time::Duration};

use metrics::counter;
use notafter_model::time::MINUTE;
use ractor::{Actor, ActorCell, ActorId, ActorRef, Message, SupervisionEvent};
use tokio::time::{Instant, sleep};

use super::shared::Ports;
use crate::task::Task;

const RESTARTS: &str = "nvke_controller_actor_restarts_total";
const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// A child that has run this long starts again from the first delay.
const STABLE_AFTER: Duration = MINUTE.saturating_mul(2);

pub trait Key: Copy + Eq + Hash + Send + 'static {
    /// The `actor` label of its restarts.
    fn kind(&self) -> &'static str;
}

pub struct Children<K> {
    running: HashMap<K, ActorCell>,
    keys: HashMap<ActorId, K>,
    failed: HashMap<K, Failed>,
}

struct Failed {
    at: Instant,
    delay: Duration,
    restart: Option<Task>,
}

impl<K> Default for Children<K> {
    fn default() -> Self {
        Self { running: HashMap::new(), keys: HashMap::new(), failed: HashMap::new() }
    }
}

impl<K: Key> Children<K> {
    pub fn keys(&self) -> impl Iterator<Item = K> {
        self.running.keys().chain(self.failed.keys()).copied()
    }

    /// Running, or waiting to be restarted.
    pub fn contains(&self, key: K) -> bool {
        self.running.contains_key(&key)
            || self.failed.get(&key).is_some_and(|failed| failed.restart.is_some())
    }

    pub async fn start<A: Actor>(
        &mut self,
        key: K,
        actor: A,
        arguments: A::Arguments,
        parent: ActorCell,
    ) -> Result<(), ractor::SpawnErr> {
        let (child, _) = Actor::spawn_linked(None, actor, arguments, parent).await?;
        self.keys.insert(child.get_id(), key);
        self.running.insert(key, child.get_cell());
        Ok(())
    }

    /// A child that is down misses the message, and reads the registry when it is back.
    pub fn send<M: Message>(&self, key: K, message: M) {
        if let Some(child) = self.running.get(&key) {
            let _ = child.send_message(message);
        }
    }

    pub fn stop(&mut self, key: K) {
        self.failed.remove(&key);
        if let Some(child) = self.running.remove(&key) {
            self.keys.remove(&child.get_id());
            child.kill();
        }
    }

    /// Sends `restart` to the parent, after a delay, if a child ended without being told to.
    pub fn supervise<M: Message>(
        &mut self,
        event: SupervisionEvent,
        parent: &ActorRef<M>,
        restart: fn(K) -> M,
    ) {
        let (child, cause) = match event {
            SupervisionEvent::ActorFailed(child, error) => (child, error.to_string()),
            SupervisionEvent::ActorTerminated(child, _, why) => (child, why.unwrap_or_default()),
            _ => return,
        };
        let Some(key) = self.keys.remove(&child.get_id()) else { return };
        self.running.remove(&key);
        let delay = match self.failed.get(&key) {
            Some(last) if last.at.elapsed() < STABLE_AFTER => LONGEST_DELAY.min(last.delay * 2),
            _ => FIRST_DELAY,
        };
        let cause = notafter_model::text::clean(&cause);
        tracing::error!(
            actor = key.kind(),
            cause,
            ?delay,
            "an actor stopped and will be restarted"
        );
        counter!(RESTARTS, "actor" => key.kind()).increment(1);
        let timer = Task::reply(parent, async move {
            sleep(delay).await;
            restart(key)
        });
        self.failed.insert(key, Failed { at: Instant::now(), delay, restart: Some(timer) });
    }

    /// Call on the restart message, before starting the child.
    pub fn end_backoff(&mut self, key: K) {
        if let Some(failed) = self.failed.get_mut(&key) {
            failed.restart = None;
        }
    }
}

pub fn register_restart_counters(ports: &Ports) {
    let jobs = ports.jobs.iter().chain(&ports.leader_jobs).map(|(name, _)| *name);
    let jobs = jobs.chain(ports.cluster_jobs.iter().map(|(name, _)| *name));
    for kind in ["persistence", "cluster", "operation", "node"].into_iter().chain(jobs) {
        counter!(RESTARTS, "actor" => kind).increment(0);
    }
}
