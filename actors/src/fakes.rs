//! A world in memory, for running the real tree on virtual time.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use notafter_model::{
    credentials::{Failure, FailureKind, Note, Outcome},
    fleet::{
        Cluster, Lease, Node, NodeId, Policy, Revision,
        csr::{self, Counts, ReadError},
        names::{ClusterName, NodeName},
        objects::{Outlook, Reading},
    },
    health::tally::Tally,
    operations::{
        Consent, ControlPlaneHealth, EndReason, Listing, Member, Obstacle, Order, Peer,
        RepairSurvey, Request, Step, StepStatus, renewal::Survey,
    },
    samples::{self, LEASE, report},
    time::Timestamp,
};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::tree::{Ports, Tree};
use crate::{
    fact::Fact,
    outbox::Write,
    ports::{
        Agents, Clock, ControlPlaneReader, CsrReader, Fate, Inspector, Job, JobError, ObjectReader,
        Store, StoreError, Tracer,
    },
    recorder::Recorder,
    registry::{ClusterDelta, Delta, Known, Summary},
};

/// How long a fake agent takes over an operation.
pub const OPERATION_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Agent {
    #[default]
    Healthy,
    Slow,
    Down,
    Silent,
    Old,
    Panics,
    FailsOperations,
}

#[derive(Default)]
pub struct Machine {
    pub agent: Agent,
    pub not_after: i64,
    pub restart_owed: bool,
    pub restart_pending: bool,
    pub notes: Vec<Note>,
    pub health: ControlPlaneHealth,
    /// Minutes into the test.
    pub inspections: Vec<u64>,
}

pub struct Data {
    pub revision: i64,
    pub cluster: Cluster,
    pub nodes: BTreeMap<NodeId, Node>,
    pub machines: BTreeMap<NodeId, Machine>,
    pub csrs: Result<Counts, ReadError>,
    /// Seconds into the test.
    pub csr_writes: Vec<u64>,
    pub csr_reads: usize,
    pub listing: Result<Listing, ReadError>,
    /// `None` for a cluster with no kubeconfig.
    pub objects: Option<Reading>,
    /// In minutes.
    pub object_reads: Vec<u64>,
    /// How often the tallies were brought up to date.
    pub tally_rounds: usize,
    pub database_down: bool,
    pub poisoned_node: Option<NodeId>,
    pub commit_panics: bool,
    pub no_room: bool,
    pub being_edited: bool,
    pub history_changed: bool,
    pub open_files: usize,
    pub seconds_led: u64,
    /// In the order that their inspections began.
    pub inspected: Vec<NodeId>,
    /// Each operation that an agent started, and when.
    pub operations: Vec<(String, Step, Instant)>,
}

/// Follows tokio's clock, so that a test which pauses it runs hours of schedule at once.
pub struct VirtualClock(pub Instant);

impl Clock for VirtualClock {
    fn now(&self) -> Timestamp {
        Timestamp::from_seconds(1_800_000_000) + self.0.elapsed()
    }
}

pub struct World {
    pub clock: Arc<VirtualClock>,
    pub data: Mutex<Data>,
    pub leading_until: watch::Sender<Option<Instant>>,
}

impl World {
    /// One cluster of control-plane nodes `n1`, `n2` and so on.
    pub fn new(nodes: NodeId) -> Arc<Self> {
        let data = Data {
            revision: 1,
            cluster: samples::cluster(),
            nodes: (1..=nodes).map(|id| (id, samples::node(id))).collect(),
            machines: (1..=nodes).map(|id| (id, Machine::default())).collect(),
            csrs: Ok(Counts::default()),
            csr_writes: Vec::new(),
            csr_reads: 0,
            listing: Err(ReadError::NoKubeconfig),
            objects: None,
            object_reads: Vec::new(),
            tally_rounds: 0,
            database_down: false,
            poisoned_node: None,
            commit_panics: false,
            no_room: false,
            being_edited: false,
            history_changed: false,
            open_files: 1024,
            seconds_led: 0,
            inspected: Vec::new(),
            operations: Vec::new(),
        };
        Arc::new(Self {
            clock: Arc::new(VirtualClock(Instant::now())),
            data: Mutex::new(data),
            leading_until: watch::Sender::new(None),
        })
    }

    pub async fn start(self: &Arc<Self>, policy: Policy) -> Tree {
        let world = || self.clone();
        let ports = Ports {
            policy,
            clock: self.clock.clone(),
            store: world(),
            inspector: world(),
            agents: world(),
            csrs: world(),
            control_planes: world(),
            objects: world(),
            tracer: world(),
            recorder: Recorder::default(),
            fleet_changed: Arc::default(),
            leading_until: self.leading_until.subscribe(),
            open_files: self.data.lock().open_files,
            jobs: Vec::new(),
            leader_jobs: vec![("counter", world())],
            cluster_jobs: Vec::new(),
        };
        Tree::start(ports).await.unwrap()
    }

    /// A change as the API would make it. The tree learns of it by polling.
    pub fn change<T>(&self, change: impl FnOnce(&mut Data) -> T) -> T {
        let mut data = self.data.lock();
        data.revision += 1;
        data.cluster.revision = data.revision;
        change(&mut data)
    }

    pub fn machine<T>(&self, id: NodeId, with: impl FnOnce(&mut Machine) -> T) -> T {
        with(self.data.lock().machines.get_mut(&id).unwrap())
    }

    pub fn inspections(&self, id: NodeId) -> Vec<u64> {
        self.machine(id, |machine| machine.inspections.clone())
    }

    fn peer<T>(&self, name: &str, with: impl FnOnce(&mut Machine) -> T) -> T {
        self.machine(name[1..].parse().unwrap(), with)
    }

    fn reachable(&self) -> Result<(), StoreError> {
        let data = self.data.lock();
        if data.database_down {
            Err(StoreError::Unavailable("down".into()))
        } else if data.history_changed {
            Err(StoreError::HistoryChanged)
        } else {
            Ok(())
        }
    }
}

#[async_trait]
impl Store for World {
    async fn revision(&self) -> Result<Revision, StoreError> {
        self.reachable().map(|()| self.data.lock().revision)
    }

    fn takes_writes(&self) -> bool {
        self.reachable().is_ok()
    }

    async fn record(&self, fact: &Fact) -> Result<bool, StoreError> {
        self.reachable()?;
        let now = self.clock.now();
        Ok(self.change(|data| match fact {
            Fact::RenewalDue { refusal, .. } => {
                let id = format!("c{}", data.revision);
                data.cluster.maintenance.begin_scheduled(id, refusal.clone(), now).is_ok()
            }
            Fact::CatchUpDue { .. } => {
                let request = Request { id: format!("c{}", data.revision), ..Request::catch_up() };
                data.cluster.maintenance.accept(request, now).is_ok()
            }
            Fact::OperationAdvanced { id, progress, .. } => {
                data.cluster.maintenance.advance(id, progress.clone(), now)
            }
            other => panic!("no actor records {other:?}"),
        }))
    }

    async fn recover(&self, locked: &[Arc<Cluster>]) -> Result<(), StoreError> {
        self.change(|data| {
            data.history_changed = false;
            data.cluster.lease.epoch += 1;
            for node in data.nodes.values_mut() {
                node.revision = data.revision;
                node.target_revision = data.revision;
            }
            for remembered in locked {
                data.cluster.maintenance.restore_lock(&remembered.maintenance, self.clock.now());
            }
        });
        Ok(())
    }

    async fn untallied(&self, _: Timestamp) -> Result<Vec<Lease>, StoreError> {
        self.data.lock().tally_rounds += 1;
        Ok(Vec::new())
    }

    async fn store_tallies(&self, _: &[(Arc<Cluster>, Tally)]) -> Result<(), StoreError> {
        Ok(())
    }

    async fn has_room(&self) -> Result<bool, StoreError> {
        Ok(!self.data.lock().no_room)
    }

    async fn pull(&self, known: &Known) -> Result<Option<Delta>, StoreError> {
        self.reachable()?;
        let data = self.data.lock();
        Ok((known.revision != Some(data.revision)).then(|| Delta {
            summary: Summary { revision: data.revision, cluster_count: 1, leader: true },
            owned: [LEASE.cluster].into(),
            changed: vec![ClusterDelta {
                cluster: data.cluster.clone(),
                nodes: data.nodes.values().cloned().collect(),
                remaining: Some(data.nodes.keys().copied().collect()),
            }],
        }))
    }

    async fn commit(&self, writes: &[Write]) -> Result<Vec<Fate>, StoreError> {
        self.reachable()?;
        let mut data = self.data.lock();
        if data.being_edited {
            return Ok(vec![Fate::Deferred; writes.len()]);
        }
        assert!(!std::mem::take(&mut data.commit_panics), "a bug");
        if writes.iter().any(
            |write| matches!(write, Write::Node(write) if Some(write.node) == data.poisoned_node),
        ) {
            return Err(StoreError::BadData("poison".into()));
        }
        let store = |write: &Write| match write.clone() {
            Write::Csr(_, state) => {
                data.cluster.csr = state;
                data.csr_writes.push(self.clock.0.elapsed().as_secs());
                true
            }
            Write::Objects(_, state) => {
                data.cluster.objects = state;
                true
            }
            Write::Node(write) => data.nodes.get_mut(&write.node).is_some_and(|node| {
                node.attempt = Some(write.attempt);
                node.observation = write.observation.or(node.observation.take());
                true
            }),
        };
        let fate = |is_stored| if is_stored { Fate::Stored } else { Fate::Dropped };
        Ok(writes.iter().map(store).map(fate).collect())
    }
}

#[async_trait]
impl Inspector for World {
    async fn inspect(&self, _: &ClusterName, node: &Node) -> Outcome {
        self.data.lock().inspected.push(node.id);
        let (agent, not_after) = self.machine(node.id, |machine| {
            machine.inspections.push(self.clock.0.elapsed().as_secs() / 60);
            (machine.agent, machine.not_after)
        });
        let result = match agent {
            Agent::Healthy | Agent::FailsOperations => Ok(report(not_after)),
            Agent::Slow => {
                sleep(Duration::from_millis(500)).await;
                Ok(report(not_after))
            }
            Agent::Down => Err(FailureKind::Unreachable),
            Agent::Old => Err(FailureKind::Unimplemented),
            Agent::Panics => panic!("a bug"),
            Agent::Silent => {
                sleep(Duration::from_secs(30)).await;
                Err(FailureKind::Timeout)
            }
        };
        Outcome {
            result: result.map_err(|kind| Failure::new(kind, "")),
            agent_identity_expiry: None,
        }
    }
}

#[async_trait]
impl CsrReader for World {
    async fn read(&self, _: &Cluster, _: &[Arc<Node>]) -> Result<csr::Reading, ReadError> {
        let mut data = self.data.lock();
        data.csr_reads += 1;
        data.csrs.clone().map(|counts| csr::Reading { counts, ..Default::default() })
    }
}

#[async_trait]
impl ControlPlaneReader for World {
    async fn list(
        &self,
        _: &Cluster,
        _: &[(NodeName, ControlPlaneHealth)],
    ) -> Result<Listing, ReadError> {
        self.data.lock().listing.clone()
    }
}

#[async_trait]
impl ObjectReader for World {
    async fn read_objects(&self, _: &Cluster, _: Outlook) -> Option<Reading> {
        let mut data = self.data.lock();
        data.object_reads.push(self.clock.0.elapsed().as_secs() / 60);
        data.objects.clone()
    }
}

impl Tracer for World {
    fn resume(&self, _: &tracing::Span, _: Option<&str>) -> Option<Box<str>> {
        None
    }
}

#[async_trait]
impl Agents for World {
    async fn survey(&self, _: &ClusterName, node: &Peer) -> Result<Survey, Obstacle> {
        Ok(self.peer(node.0.as_str(), |machine| {
            let mut report = report(machine.not_after);
            report.notes.clone_from(&machine.notes);
            report.findings[0].restart_pending = machine.restart_pending;
            Survey { report, restart_owed: machine.restart_owed }
        }))
    }

    async fn survey_repair(
        &self,
        _: &ClusterName,
        _: &Member,
        consent: Consent,
    ) -> Result<RepairSurvey, Obstacle> {
        Err(Obstacle::new(EndReason::NotAllowed, consent.refusal()))
    }

    async fn supply(
        &self,
        _: &ClusterName,
        _: &Peer,
        _: &Order,
        _: Vec<u8>,
    ) -> Result<Vec<u8>, String> {
        Err("no step of a renewal waits".into())
    }

    async fn health(&self, _: &ClusterName, node: &Peer) -> Result<ControlPlaneHealth, Obstacle> {
        Ok(self.peer(node.0.as_str(), |machine| machine.health.clone()))
    }

    async fn operate(
        &self,
        _: &ClusterName,
        step: &Step,
        order: &Order,
        _: Vec<u8>,
    ) -> Result<StepStatus, String> {
        let id = &order.id;
        let agent = self.peer(step.node.as_str(), |machine| machine.agent);
        if agent == Agent::Down {
            return Err("connection refused".into());
        }
        let operations = &mut self.data.lock().operations;
        Ok(match operations.iter().find(|(known, ..)| known == id) {
            Some((.., began)) if began.elapsed() < OPERATION_TIME => StepStatus::Running,
            Some(_) if agent == Agent::FailsOperations => {
                StepStatus::Failed("kubeadm failed".into())
            }
            Some(_) => StepStatus::Succeeded { skipped: Vec::new() },
            None => {
                operations.push((id.to_owned(), step.clone(), Instant::now()));
                StepStatus::Running
            }
        })
    }
}

/// The leader's one job counts the seconds for which it runs.
#[async_trait]
impl Job for World {
    async fn run(&self) -> Result<(), JobError> {
        loop {
            sleep(Duration::from_secs(1)).await;
            self.data.lock().seconds_led += 1;
        }
    }
}

impl World {
    pub fn request(&self, request: Request) {
        let request = Request { id: "asked".into(), ..request };
        self.change(|data| data.cluster.maintenance.accept(request, self.clock.now())).unwrap();
    }
}
