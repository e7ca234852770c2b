//! The phases that restart the control plane's own components.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, bail, ensure};
use notafter_model::operations::{Action, Component};
use notafter_transport::{clock, wire};
use tokio::time::{Instant, sleep};

use super::{
    Runner,
    annotate::annotate,
    files,
    journal::{Phase, Record},
    pod::StaticPod,
    probe,
    runtime::Runtime,
};
use crate::host::processes;

/// What kubeadm itself allows a control-plane component to come up.
const RESTART_TIMEOUT: Duration = Duration::from_secs(240);
const POLL: Duration = Duration::from_millis(250);
pub const KUBELET_HINT: &str = "see that the kubelet is running, and restart it if it is";

impl Runner {
    pub(super) async fn restart(
        &self,
        record: &mut Record,
        component: Component,
        old: Option<Vec<processes::Identity>>,
    ) -> anyhow::Result<Phase> {
        let is_etcd = component == Component::Etcd;
        let pod = StaticPod::of(&self.root, component).map_err(anyhow::Error::msg)?;
        match (pod, old) {
            // A rescue reports it with the rest.
            (None, _) if record.action == Action::RestartEtcd => {}
            (None, _) => record.skipped.push(component),
            (Some(pod), _) if is_etcd && record.action == Action::RestartRest => {
                self.wait_for_health(record, component, &pod).await?;
            }
            (Some(pod), None) => {
                record.ensure_unexpired()?;
                // The controller's gate may be minutes old by now.
                if is_etcd && !record.is_rescue() {
                    let can_spare = async || {
                        let members = probe::etcd_members(&self.root, &pod).await?;
                        wire::decode_members(members).can_spare_one()
                    };
                    wait(record, "etcd was not restarted", can_spare).await?;
                }
                let old = Some(probe::processes(&self.root, component, &pod));
                return Ok(Phase::Restarting { component, old });
            }
            (Some(pod), Some(old)) => {
                record.ensure_unexpired()?;
                let is_rescue_of_etcd = record.action == Action::RestartEtcd;
                let was_healthy = is_rescue_of_etcd
                    && probe::component(&self.root, component, &pod).await.is_ok();
                self.replace_process(record, component, &pod, &old).await?;
                if is_rescue_of_etcd {
                    // A quorum that there was must be back before the next member goes.
                    if was_healthy
                        && let Err(error) = self.wait_for_health(record, component, &pod).await
                    {
                        tracing::warn!("going on with the rescue: {error:#}");
                    }
                    return Ok(Phase::Succeeded);
                }
                self.wait_for_health(record, component, &pod).await?;
            }
        }
        self.journal.paid(component)?;
        let is_last = record.action == Action::RestartEtcd || record.is_for_api_server_alone();
        Ok(match Component::STATIC_PODS.iter().find(|other| **other > component) {
            Some(next) if !is_last => Phase::restart(*next),
            _ => Phase::Succeeded,
        })
    }

    async fn replace_process(
        &self,
        record: &Record,
        component: Component,
        pod: &StaticPod,
        old: &[processes::Identity],
    ) -> anyhow::Result<()> {
        let is_replaced = || {
            let now = probe::processes(&self.root, component, pod);
            let one_is_gone = old.is_empty() || old.iter().any(|process| !now.contains(process));
            one_is_gone && now.iter().any(|process| !old.contains(process))
        };
        if !is_replaced() {
            self.ask_for_restart(record, pod, &record.id).await?;
        }
        let replaced = async || if is_replaced() { Ok(()) } else { Err(KUBELET_HINT.to_owned()) };
        wait(record, &format!("{component} was not restarted"), replaced).await
    }

    async fn wait_for_health(
        &self,
        record: &Record,
        component: Component,
        pod: &StaticPod,
    ) -> anyhow::Result<()> {
        let healthy = async || probe::component(&self.root, component, pod).await;
        wait(record, &format!("{component} is not healthy"), healthy).await
    }

    /// A changed manifest is the safer way, since a dead kubelet then stops nothing. But a kubelet
    /// that has not reached the API server since it started won't replace a pod, and after such a
    /// change won't restart the old one either. So a rescue leaves the manifest alone.
    pub(super) async fn ask_for_restart(
        &self,
        record: &Record,
        pod: &StaticPod,
        mark: &str,
    ) -> anyhow::Result<()> {
        if record.is_rescue()
            && let Some(runtime) = Runtime::connect(&self.root).await?
        {
            ensure!(
                self.is_kubelet_running(),
                "the kubelet is not running, so nothing would start {} again; if the kubelet's own \
                 certificate has expired, start the agent with --allow-kubelet-rescue, or see docs/runbook.md#kubelets-after-a-rescue",
                pod.name
            );
            // The kubelet may be starting a container at this moment, which fails one try.
            let removed = async || runtime.remove(pod).await.map_err(|error| format!("{error:#}"));
            return wait(record, &format!("{} was not stopped", pod.name), removed).await;
        }
        self.annotate(pod, mark)
    }

    pub(super) fn is_kubelet_running(&self) -> bool {
        let entries = self.root.list("/proc").unwrap_or_default();
        let program = |pid: &String| self.root.read_text(&format!("/proc/{pid}/comm")).ok();
        entries.iter().filter_map(program).any(|name| name.trim_end() == "kubelet")
    }

    fn annotate(&self, pod: &StaticPod, mark: &str) -> anyhow::Result<()> {
        let annotated = annotate(&pod.text, mark)?;
        if annotated == pod.text {
            return Ok(());
        }
        let path = self.root.locate(&pod.path)?;
        // Beside the folder and not in it, where the kubelet could take it for a second pod.
        let above =
            path.parent().and_then(Path::parent).context("no folder above the manifests")?;
        let scratch = above.join(".notafter-manifest");
        files::replace(&path, &scratch, annotated.as_bytes(), Some(&fs::metadata(&path)?))
    }
}

pub async fn wait<F>(record: &Record, failure: &str, check: impl Fn() -> F) -> anyhow::Result<()>
where
    F: Future<Output = Result<(), String>>,
{
    let deadline = Instant::now() + RESTART_TIMEOUT.min(record.expires_at.since(clock::now()));
    loop {
        match check().await {
            Ok(()) => return Ok(()),
            Err(why) if Instant::now() >= deadline => bail!("{failure}: {why}"),
            Err(_) => sleep(POLL).await,
        }
    }
}
