//! The phase that restarts the other static pods that use a renewed file, such as kube-vip.
//!
//! It comes before the components' restarts. kube-vip gives its address up when it stops, so the
//! address has left this node by the time that its API server goes down.

use std::{
    net::{IpAddr, UdpSocket},
    time::Duration,
};

use notafter_model::operations::{Component, Consent};
use notafter_proto::runtime::ContainerState::{self, Exited, Running};
use tokio::time::sleep;

use super::{
    Runner,
    journal::{Phase, PodRestart, Record},
    pod::StaticPod,
    probe,
    restart::{KUBELET_HINT, wait},
    runtime::Runtime,
};

/// A restarted kube-vip stands for election again, and may win.
const HANDOVER_TRIES: u32 = 3;
/// Longer than one round of that election.
const ELECTION_TIME: Duration = Duration::from_secs(5);

impl Runner {
    pub(super) async fn restart_dependent(
        &self,
        record: &Record,
        mut done: Vec<String>,
        current: Option<PodRestart>,
    ) -> anyhow::Result<Phase> {
        let Some(pod) = self
            .dependents(record, current.as_ref())
            .into_iter()
            .find(|pod| !done.contains(&pod.path))
        else {
            let is_alone = record.is_for_api_server_alone();
            return Ok(Phase::restart(if is_alone {
                Component::Apiserver
            } else {
                Component::Etcd
            }));
        };
        record.ensure_unexpired()?;
        let Some(runtime) = Runtime::connect(&self.root).await? else {
            tracing::warn!(pod.path, "there is no container runtime to confirm this restart");
            self.ask_for_restart(record, &pod, &record.id).await?;
            done.push(pod.path);
            return Ok(Phase::RestartingDependents { done, current: None });
        };

        let attempt = match current.filter(|restart| restart.pod == pod.name) {
            None => Some(1),
            Some(restart) => {
                self.replace_containers(record, &runtime, &pod, &restart).await?;
                let must_repeat = self.must_hand_over_again(record, &pod, &restart).await;
                must_repeat.then_some(restart.attempt + 1)
            }
        };
        let old = runtime.containers(&pod, &[Running]).await?;
        let current = match attempt {
            // A pod that is not running holds no old certificate.
            Some(attempt) if !old.is_empty() => Some(PodRestart {
                seen: runtime.containers(&pod, &[Running, Exited]).await?,
                held_address: pod.virtual_address().is_some_and(is_on_this_node),
                pod: pod.name,
                attempt,
            }),
            _ => {
                done.push(pod.path);
                None
            }
        };
        Ok(Phase::RestartingDependents { done, current })
    }

    fn dependents(&self, record: &Record, current: Option<&PodRestart>) -> Vec<StaticPod> {
        let mut pods = StaticPod::all(&self.root);
        let components = Component::STATIC_PODS
            .iter()
            .filter_map(|component| StaticPod::of(&self.root, *component).ok()?);
        let own_manifests: Vec<_> = components.map(|pod| pod.path).collect();
        pods.retain(|pod| {
            !own_manifests.contains(&pod.path) && pod.name.parse::<Component>().is_err()
        });
        if record.is_for_api_server_alone() {
            // No file of theirs has changed, but the address should leave first all the same.
            pods.retain(|pod| {
                pod.virtual_address().is_some_and(is_on_this_node)
                    || current.is_some_and(|restart| restart.pod == pod.name)
            });
            return pods;
        }
        let mut changed = self.renewed_paths();
        if record.consent == Consent::CaExtension {
            changed.extend(self.files_with_a_ca());
        }
        pods.retain(|pod| changed.iter().any(|file| pod.uses(file)));
        pods
    }

    async fn replace_containers(
        &self,
        record: &Record,
        runtime: &Runtime<'_>,
        pod: &StaticPod,
        restart: &PodRestart,
    ) -> anyhow::Result<()> {
        // In a rescue the API server is still down, which may well make the new one exit.
        let started: &[ContainerState] =
            if record.is_rescue() { &[Running, Exited] } else { &[Running] };
        let containers = async |states: &[ContainerState]| {
            runtime.containers(pod, states).await.map_err(|error| format!("{error:#}"))
        };
        let replaced = async || {
            let is_old = |id: &String| restart.seen.contains(id);
            let old_is_running = containers(&[Running]).await?.iter().any(is_old);
            let none_is_new = containers(started).await?.iter().all(is_old);
            if old_is_running || none_is_new { Err(KUBELET_HINT.to_owned()) } else { Ok(()) }
        };
        if replaced().await.is_err() {
            let mark = format!("{}-{}", record.id, restart.attempt);
            self.ask_for_restart(record, pod, &mark).await?;
        }
        wait(record, &format!("{} was not restarted", pod.name), replaced).await
    }

    async fn must_hand_over_again(
        &self,
        record: &Record,
        pod: &StaticPod,
        restart: &PodRestart,
    ) -> bool {
        let Some(address) = pod.virtual_address() else { return false };
        if !restart.held_address || record.is_rescue() || self.is_only_member().await {
            return false;
        }
        sleep(ELECTION_TIME).await;
        let is_back = is_on_this_node(address);
        if is_back && restart.attempt == HANDOVER_TRIES {
            tracing::warn!(%address, "no other node takes the virtual address");
        }
        is_back && restart.attempt < HANDOVER_TRIES
    }

    async fn is_only_member(&self) -> bool {
        let Ok(Some(etcd)) = StaticPod::of(&self.root, Component::Etcd) else { return false };
        probe::etcd_members(&self.root, &etcd).await.is_ok_and(|members| members.voters == 1)
    }
}

fn is_on_this_node(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}
