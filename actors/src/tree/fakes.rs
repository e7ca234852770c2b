//! A world in memory, for running the real tree on virtual time.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{Ports, Tree};
use crate::{
    catalog::{Credential, Role},
    csr::{Counts, ReadError},
    inspection::{Certificate, Failure, FailureKind, Finding, Fingerprint, Outcome, Report, State},
    maintenance::{Progress, Request},
    model::{Cluster, Lease, Node, NodeId, Policy},
    names::ClusterName,
    outbox::Write,
    ports::{CsrReader, Inspector, Store, StoreError, Tracer},
    registry::{ClusterDelta, Delta, Known, Summary},
    renewal::{
        Agents, Health, Obstacle, Operation, Peer, Step, Survey,
        driver::{CycleStore, Driver},
    },
    time::{Clock, DAY, HOUR, Timestamp, VirtualClock},
};

pub const POLICY: Policy = Policy {
    monitoring: true,
    inspection_interval: HOUR,
    observation_max_age: HOUR.saturating_mul(3),
    warning_days: 45,
    scheduled_renewal: true,
    renewal_interval: HOUR.saturating_mul(12),
    renewal_threshold: DAY.saturating_mul(30),
};
pub const LEASE: Lease = Lease { cluster: 1, epoch: 1 };
/// How long a fake agent takes over an operation.
pub const OPERATION_TIME: Duration = Duration::from_secs(60);

pub fn report(not_after: i64) -> Report {
    let state = State::Available(Certificate { not_after, sha256: Fingerprint([7; 32]) });
    let finding = Finding {
        credential: Credential::Apiserver,
        required: true,
        state,
        restart_pending: false,
    };
    Report { findings: vec![finding], ..Report::default() }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Agent {
    #[default]
    Healthy,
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
    pub health: Health,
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
    pub database_down: bool,
    pub poisoned_node: Option<NodeId>,
    pub commit_panics: bool,
    pub no_room: bool,
    /// Each operation that an agent started, and when.
    pub operations: Vec<(String, Step, Instant)>,
}

pub struct World {
    pub clock: Arc<VirtualClock>,
    pub data: Mutex<Data>,
}

impl World {
    /// One cluster of control-plane nodes `n1`, `n2` and so on.
    pub fn new(nodes: NodeId) -> Arc<Self> {
        let node = |id| Node {
            id,
            name: format!("n{id}").parse().unwrap(),
            address: "localhost".parse().unwrap(),
            role: Role::ControlPlane,
            joined: true,
            discovered: false,
            revision: 1,
            target_revision: 1,
            traceparent: None,
            attempt: None,
            observation: None,
            agent_identity_expiry: None,
        };
        let cluster = Cluster {
            lease: LEASE,
            name: "prod".parse().unwrap(),
            revision: 1,
            kubeconfig_secret: None,
            discovered: false,
            csr_enabled: true,
            csr_requested: 1,
            csr: Default::default(),
            discovery: Default::default(),
            maintenance: Default::default(),
            traceparent: None,
        };
        let data = Data {
            revision: 1,
            cluster,
            nodes: (1..=nodes).map(|id| (id, node(id))).collect(),
            machines: (1..=nodes).map(|id| (id, Machine::default())).collect(),
            csrs: Ok(Counts::default()),
            csr_writes: Vec::new(),
            csr_reads: 0,
            database_down: false,
            poisoned_node: None,
            commit_panics: false,
            no_room: false,
            operations: Vec::new(),
        };
        Arc::new(Self { clock: Arc::new(VirtualClock(Instant::now())), data: Mutex::new(data) })
    }

    pub async fn start(self: &Arc<Self>, policy: Policy) -> Tree {
        let (clock, world) = (self.clock.clone(), || self.clone());
        let renewal = Driver {
            policy,
            agents: world(),
            store: world(),
            clock: clock.clone(),
            tracer: world(),
        };
        let ports = Ports {
            policy,
            clock,
            store: world(),
            inspector: world(),
            csrs: world(),
            tracer: world(),
            renewal,
            fleet_changed: Arc::default(),
            jobs: Vec::new(),
            leader_jobs: Vec::new(),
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
        if self.data.lock().database_down {
            Err(StoreError::Unavailable("down".into()))
        } else {
            Ok(())
        }
    }
}

#[async_trait]
impl Store for World {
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

    async fn commit(&self, writes: &[Write]) -> Result<Vec<bool>, StoreError> {
        self.reachable()?;
        let mut data = self.data.lock();
        assert!(!std::mem::take(&mut data.commit_panics), "a bug");
        if writes
            .iter()
            .any(|it| matches!(it, Write::Node(it) if Some(it.node) == data.poisoned_node))
        {
            return Err(StoreError::BadData("poison".into()));
        }
        let store = |write: &Write| match write.clone() {
            Write::Csr(_, state) => {
                data.cluster.csr = state;
                data.csr_writes.push(self.clock.0.elapsed().as_secs());
                true
            }
            Write::Node(write) => data.nodes.get_mut(&write.node).is_some_and(|node| {
                node.attempt = Some(write.attempt);
                node.observation = write.observation.or(node.observation.take());
                true
            }),
        };
        Ok(writes.iter().map(store).collect())
    }
}

#[async_trait]
impl Inspector for World {
    async fn inspect(&self, _: &ClusterName, node: &Node) -> Outcome {
        let (agent, not_after) = self.machine(node.id, |machine| {
            machine.inspections.push(self.clock.0.elapsed().as_secs() / 60);
            (machine.agent, machine.not_after)
        });
        let result = match agent {
            Agent::Healthy | Agent::FailsOperations => Ok(report(not_after)),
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
    async fn read(&self, _: &Cluster) -> Result<Counts, ReadError> {
        let mut data = self.data.lock();
        data.csr_reads += 1;
        data.csrs.clone()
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
        Ok(self.peer(node.0.as_str(), |it| Survey {
            report: report(it.not_after),
            restart_owed: it.restart_owed,
        }))
    }

    async fn health(&self, _: &ClusterName, node: &Peer) -> Result<Health, Obstacle> {
        Ok(self.peer(node.0.as_str(), |machine| machine.health.clone()))
    }

    async fn operate(
        &self,
        _: &ClusterName,
        step: &Step,
        id: &str,
        _: Timestamp,
    ) -> Result<Operation, String> {
        let agent = self.peer(step.node.as_str(), |machine| machine.agent);
        if agent == Agent::Down {
            return Err("connection refused".into());
        }
        let operations = &mut self.data.lock().operations;
        Ok(match operations.iter().find(|it| it.0 == id) {
            Some(it) if it.2.elapsed() < OPERATION_TIME => Operation::Running,
            Some(_) if agent == Agent::FailsOperations => {
                Operation::Failed("kubeadm failed".into())
            }
            Some(_) => Operation::Succeeded { skipped: Vec::new() },
            None => {
                operations.push((id.to_owned(), step.clone(), Instant::now()));
                Operation::Running
            }
        })
    }
}

#[async_trait]
impl CycleStore for World {
    async fn has_room(&self) -> Result<bool, StoreError> {
        Ok(!self.data.lock().no_room)
    }

    async fn begin(&self, _: Lease, refusal: Option<Obstacle>) -> Result<bool, StoreError> {
        Ok(self.change(|data| {
            let id = format!("c{}", data.revision);
            data.cluster.maintenance.begin_scheduled(id, refusal, self.clock.now()).is_ok()
        }))
    }

    async fn advance(&self, _: Lease, cycle: &str, by: Progress) -> Result<(), StoreError> {
        self.reachable()?;
        self.change(|data| data.cluster.maintenance.advance(cycle, by, self.clock.now()));
        Ok(())
    }
}

impl World {
    pub fn request(&self, request: Request) {
        let request = Request { id: "asked".into(), ..request };
        self.change(|data| data.cluster.maintenance.accept(request, self.clock.now())).unwrap();
    }
}
