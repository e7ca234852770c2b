//! The steps of a CA extension on one node.

mod copies;
pub mod held;
mod publish;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use notafter_formats::pem::X509;
use notafter_model::{
    credentials::Role,
    operations::{Action, Authority, Component, ca_extension::MAX_DAYS},
    time::DAY,
};
use notafter_transport::clock;

use self::held::{HeldCa, Offer};
use super::{Runner, files, journal::Record, kubernetes::Api, pod::StaticPod, restart::wait};
use crate::inspect::{self, ADMIN_CONF, Inspection, Places};

const KUBECONFIGS: &str = "/etc/kubernetes";

impl Runner {
    pub(super) fn held_cas(&self) -> anyhow::Result<Vec<HeldCa>> {
        HeldCa::all(&self.root, &inspect::inspect(&self.root, None, None))
    }

    /// Each file that may hold a copy, with its text. One that a running program uses and we can't
    /// read is in the node's report already.
    fn texts(&self) -> Vec<(String, String)> {
        let names = self.root.list(KUBECONFIGS).unwrap_or_default();
        let kubeconfigs = names.iter().filter(|name| name.ends_with(".conf"));
        let mut paths: BTreeSet<_> =
            kubeconfigs.map(|name| format!("{KUBECONFIGS}/{name}")).collect();
        paths.extend(Places::of(&self.root, None).files);
        let with_text = |path: String| Some((self.root.read_text(&path).ok()?, path));
        paths.into_iter().filter_map(with_text).map(|(text, path)| (path, text)).collect()
    }

    pub(super) fn files_with_a_ca(&self) -> Vec<String> {
        let held = self.held_cas().unwrap_or_default();
        let is_held = |copy: &X509| held.iter().any(|ca| copies::is_same_ca(&ca.certificate, copy));
        let mut texts = self.texts();
        texts.retain(|(_, text)| copies::find(text).iter().any(is_held));
        texts.into_iter().map(|(path, _)| path).collect()
    }

    pub(super) fn describe(&self, held: &[HeldCa]) -> Vec<Authority> {
        let found: Vec<_> = self.texts().iter().flat_map(|(_, text)| copies::find(text)).collect();
        let describe = |ca: &HeldCa| {
            let not_after = ca.certificate.summary.not_after;
            let own = found.iter().filter(|copy| copies::is_same_ca(&ca.certificate, copy));
            Authority {
                credential: ca.credential,
                id: ca.id(),
                not_after,
                copies_until: own.map(|copy| copy.summary.not_after).fold(not_after, i64::min),
                has_key: ca.has_key(),
            }
        };
        held.iter().map(describe).collect()
    }

    pub(super) fn sign_cas(&self, record: &Record) -> anyhow::Result<()> {
        let not_after = record.ca_not_after.context("the request has no date")?;
        let now = clock::now();
        let allowed = now.seconds()..=(now + DAY * (MAX_DAYS + 1)).seconds();
        ensure!(allowed.contains(&not_after), "the date is past, or over {MAX_DAYS} days away");
        let mut extended = Vec::new();
        for ca in self.held_cas()? {
            ensure!(ca.is_root(), "{} does not sign itself", ca.credential);
            if ca.certificate.summary.not_after >= not_after {
                extended.push(ca.certificate);
                continue;
            }
            let signed = ca.key(&self.root)?.extend(&ca.certificate, not_after)?;
            let name = ca.credential;
            ensure!(held::is_verified_root(&signed), "no node could verify {name}'s kind of key");
            extended.push(signed);
        }
        self.journal.edit_extension(|extension| extension.is_unpublished = true)?;
        self.replace_copies(record, &extended)
    }

    pub(super) fn install_cas(&self, record: &Record) -> anyhow::Result<()> {
        let offer: Offer = serde_json::from_slice(&self.journal.payload(&record.id)?)?;
        self.replace_copies(record, &held::accept(&self.held_cas()?, &offer)?)
    }

    /// What is owed is stored first, so that a crash between two files forgets no restart.
    fn replace_copies(&self, record: &Record, cas: &[X509]) -> anyhow::Result<()> {
        let mut changes = Vec::new();
        for (path, old) in self.texts() {
            let new = copies::replace(&old, cas).with_context(|| format!("cannot edit {path}"))?;
            if new != old {
                changes.push((path, new));
            }
        }
        if changes.is_empty() {
            return Ok(());
        }
        let paths: Vec<_> = changes.iter().map(|(path, _)| path.clone()).collect();
        self.back_up_once(record, &paths)?;
        let held = self.held_cas()?.into_iter().map(|ca| ca.certificate.summary);
        let replaced = held.filter(|old| cas.iter().all(|new| new.summary != *old));
        let replaced_dates = replaced.map(|old| old.not_after);
        self.journal.edit_extension(|extension| extension.replaced_dates.extend(replaced_dates))?;
        self.journal.owe(users_of_cas(&inspect::inspect(&self.root, None, None)))?;
        changes.iter().try_for_each(|(path, text)| files::rewrite(&self.root, path, text))
    }

    /// Gives the components that it skipped.
    pub(super) async fn publish(&self, record: &Record) -> anyhow::Result<Vec<Component>> {
        let api_server = StaticPod::of(&self.root, Component::Apiserver);
        let has_api_server = api_server.map_err(anyhow::Error::msg)?.is_some();
        if has_api_server {
            let cas: Vec<_> = self.held_cas()?.into_iter().map(|ca| ca.certificate).collect();
            let api = Api::new(&self.root, ADMIN_CONF)?;
            let publish = async || {
                let outcome = match record.action {
                    Action::PublishCa => publish::update_cluster_info(&api, &cas).await,
                    _ => publish::restart_addons(&api, &cas, &record.id).await,
                };
                outcome.map_err(|error| format!("{error:#}"))
            };
            wait(record, &format!("cannot {}", record.action.doing()), publish).await?;
            if record.action == Action::RestartAddons {
                publish::see_kube_proxy_roll(&api, record).await?;
            }
        }
        if record.action == Action::RestartAddons {
            self.journal.edit_extension(|extension| extension.is_unpublished = false)?;
        }
        Ok(if has_api_server { Vec::new() } else { vec![Component::Apiserver] })
    }
}

fn users_of_cas(inspection: &Inspection) -> &'static [Component] {
    match inspection.role {
        Role::ControlPlane => Component::ALL,
        Role::Worker | Role::Etcd => &[Component::Kubelet],
    }
}
