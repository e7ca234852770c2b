//! Says whether this node can take part in an operation, and what its planner needs to know.

use notafter_model::{
    credentials::{Layout, Note, Report, Role},
    operations::{
        Component, Consent, EndReason, Life, Obstacle, RepairSurvey, kubelet_rescue,
        renewal::{self, Survey},
    },
    text,
};
use notafter_transport::clock;

use super::{
    Runner, authority::held::HeldCa, certificates, files, not_ready, pod::StaticPod, still_running,
};
use crate::{
    host::processes,
    inspect::{self, Inspection, Places},
};

impl Runner {
    pub fn survey(&self) -> Result<Survey, Obstacle> {
        self.check_idle()?;
        // What is served counts too, since it can show that a restart is pending.
        let inspection = self.scope.inspect(&self.root, Some(Role::ControlPlane), None);
        self.check_renewable(&inspection)?;
        Ok(Survey { report: inspection.report, restart_owed: self.owes_a_static_pod() })
    }

    /// For a CA extension or a kubelet rescue. `name` is the one that the controller has for us.
    pub fn survey_certificates(
        &self,
        consent: Consent,
        name: &str,
    ) -> Result<RepairSurvey, Obstacle> {
        self.check_idle()?;
        let inspection = inspect::inspect(&self.root, None, None);
        let report = &inspection.report;
        check_layout(report)?;
        let held = HeldCa::all(&self.root, &inspection);
        let held = held.map_err(|error| not_ready(format!("{error:#}")))?;
        let authorities = self.describe(&held);

        let replaced_dates = self.journal.extension().replaced_dates;
        let mut ca_dates = replaced_dates.clone();
        ca_dates.extend(authorities.iter().flat_map(|ca| [ca.not_after, ca.copies_until]));
        let now = clock::now();
        let life_until = |not_after: i64| match not_after {
            _ if not_after <= now.seconds() => Life::Expired,
            _ if ca_dates.contains(&not_after) => Life::CutShort,
            _ => Life::Lasting,
        };
        let leaves = renewal::covered(report).map(|(_, not_after)| life_until(not_after));
        let leaves = leaves.max().unwrap_or_default();
        let kubelets = report
            .certificates()
            .filter(|(credential, _)| kubelet_rescue::CLIENT_CERTIFICATES.contains(credential));
        let kubelet = match kubelet_rescue::is_needed(report, now) {
            true => Some(Life::Expired),
            false => kubelets.map(|(_, found)| life_until(found.not_after)).max(),
        };
        let in_memory = replaced_dates.iter().filter(|_| self.owes_a_static_pod()).copied();
        let mut in_use = authorities.iter().map(|ca| ca.not_after).chain(in_memory);
        let has_expired = renewal::has_stopped_a_component(report, now)
            || in_use.any(|date| date <= now.seconds());
        let survey = RepairSurvey {
            leaves,
            kubelet: kubelet.unwrap_or_default(),
            signs_kubelets: held.iter().any(|ca| ca.is_the_clusters() && ca.has_key()),
            has_expired: has_expired && inspection.role == Role::ControlPlane,
            runs_etcd: !report.has_foreign_etcd(),
            owed: self.journal.owed(),
            is_unpublished: self.journal.extension().is_unpublished,
            authorities,
            ..Default::default()
        };
        if consent == Consent::CaExtension {
            self.check_extensible(&inspection, &held, &survey)?;
        }
        self.check_kubelet(consent, survey.kubelet, name)?;
        Ok(survey)
    }

    pub async fn survey_rotation(&self) -> Result<RepairSurvey, Obstacle> {
        self.check_idle()?;
        let encryption = self.survey_encryption().await?;
        self.check_restarts_are_seen()?;
        Ok(RepairSurvey { encryption, ..Default::default() })
    }

    /// What the node's report says it would accept. It costs little, since every inspection asks.
    pub fn consents_to_note(&self, inspection: &Inspection, role: Role) -> Vec<Note> {
        let is_control_plane = role == Role::ControlPlane;
        let applies = |consent: &&Consent| match consent {
            Consent::Renewal => {
                is_control_plane && self.has_kubeadm() && self.check_renewable(inspection).is_ok()
            }
            Consent::KeyRotation => is_control_plane,
            Consent::CaExtension | Consent::KubeletRescue => {
                check_layout(&inspection.report).is_ok()
            }
        };
        self.permits.consents.iter().filter(applies).map(|consent| consent.note()).collect()
    }

    /// The controller's lock should have told it so, but a database can be restored or lost.
    fn check_idle(&self) -> Result<(), Obstacle> {
        match self.journal.unfinished().map_err(|error| not_ready(format!("{error:#}")))? {
            Some(record) => Err(not_ready(still_running(&record))),
            None => Ok(()),
        }
    }

    fn owes_a_static_pod(&self) -> bool {
        self.journal.owed().iter().any(|component| Component::STATIC_PODS.contains(component))
    }

    fn has_kubeadm(&self) -> bool {
        let kubeadm = &self.permits.kubeadm;
        let on_path = || {
            let folders = std::env::var_os("PATH").unwrap_or_default();
            std::env::split_paths(&folders).any(|folder| folder.join(kubeadm).is_file())
        };
        if kubeadm.components().count() > 1 { kubeadm.is_file() } else { on_path() }
    }

    pub(super) fn check_renewable(&self, inspection: &Inspection) -> Result<(), Obstacle> {
        check_layout(&inspection.report)?;
        for (finding, path) in certificates::involved(inspection) {
            if finding.is_lacking() {
                let state = finding.state.as_str();
                return Err(not_ready(format!("{path} is {state}; repair it first")));
            }
            if finding.credential.is_ca() && !self.root.exists(&files::key_of(path)) {
                let why = format!("the CA {path} has no key on the node");
                return Err(Obstacle::new(EndReason::CaWithoutKey, why));
            }
        }
        self.check_restarts_are_seen()
    }

    fn check_restarts_are_seen(&self) -> Result<(), Obstacle> {
        for component in Component::STATIC_PODS {
            if StaticPod::of(&self.root, *component).map_err(not_ready)?.is_some()
                && processes::list(&self.root).is_none()
            {
                let why = "there is no proc under --root, so a restart can't be seen";
                return Err(not_ready(why.into()));
            }
        }
        Ok(())
    }

    fn check_extensible(
        &self,
        inspection: &Inspection,
        held: &[HeldCa],
        survey: &RepairSurvey,
    ) -> Result<(), Obstacle> {
        if let Some(HeldCa { credential, .. }) = held.iter().find(|ca| !ca.is_root()) {
            let why = format!("{credential} is an intermediate CA, so its issuer must extend it");
            return Err(Obstacle::new(EndReason::IntermediateCa, why));
        }
        for path in self.files_with_a_ca() {
            files::check_writable(&self.root, &path)
                .map_err(|error| not_ready(format!("{error:#}")))?;
        }
        if survey.leaves == Life::Lasting {
            return self.check_restarts_are_seen();
        }
        self.check_renewable(inspection)?;
        let why = "its leaves must be renewed too, and its agent finds no kubeadm";
        if self.has_kubeadm() { Ok(()) } else { Err(not_ready(why.into())) }
    }

    fn check_kubelet(&self, consent: Consent, life: Life, name: &str) -> Result<(), Obstacle> {
        let extends = consent == Consent::CaExtension;
        let is_replaced = life == Life::Expired || (extends && life == Life::CutShort);
        if (extends || is_replaced) && self.permits.systemctl.is_none() && self.is_kubelet_running()
        {
            return Err(not_ready(
                "with --root, its agent needs --systemctl for the kubelet".into(),
            ));
        }
        if !is_replaced {
            return Ok(());
        }
        let places = Places::of(&self.root, None);
        if places.kubelet_kubeconfig.is_none() {
            return Err(not_ready("the kubelet has no kubeconfig, so join the node again".into()));
        }
        // The controller's word decides whose certificate is signed, and never the node's own.
        if let Some(own) = self.kubelet_name(&places).filter(|own| own != name) {
            let own = text::quoted(&own);
            return Err(not_ready(format!(
                "its kubelet is the Node {own}; give it that name with `notafter node rename`"
            )));
        }
        let current = format!("{}/kubelet-client-current.pem", places.kubelet_cert_dir);
        files::check_writable(&self.root, &current).map_err(|error| not_ready(format!("{error:#}")))
    }
}

fn check_layout(report: &Report) -> Result<(), Obstacle> {
    match report.layout {
        Some(Layout::Kubeadm) => Ok(()),
        _ => Err(Obstacle::new(EndReason::NotKubeadm, "its layout is not kubeadm's")),
    }
}
