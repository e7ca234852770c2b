use std::path::PathBuf;

use anyhow::bail;
use clap::Args;
use notafter_actors::{
    attention::expiry_phrase,
    catalog::{Reason, Role},
    inspection::Finding,
    time::{DAY, Timestamp},
};
use serde_json::{Value, json};

use super::{
    Found, Result,
    output::{self, Output},
};
use crate::{
    kubeconfig,
    node::{self, catalog::LAYOUT_MARKS, root::Root},
    wire,
};

/// Inspect this node's certificates once, with no server
#[derive(Args)]
#[command(
    after_help = "Examples:\n  sudo notafter check\n  notafter check --root /mnt/node --warning-days 30 -o json"
)]
pub struct Check {
    /// The directory that stands for the node's /
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// control-plane or worker [default: detected]
    #[arg(long)]
    role: Option<Role>,
    /// Fail if a certificate expires within this many days; 7 for the kubelet's own
    #[arg(long, value_name = "N", default_value_t = 45)]
    warning_days: u32,
    #[command(flatten)]
    output: Output,
}

impl Check {
    pub fn run(self) -> Result {
        let root = Root::new(&self.root)?;
        let node::Inspection { role, report, paths } = node::inspect(&root, self.role, None);
        let Some(layout) = report.layout else {
            let places =
                LAYOUT_MARKS.map(|(_, mark)| root.path().join(&mark[1..]).display().to_string());
            bail!(
                "found no Kubernetes node here. Looked for {}. Give the node's top directory with --root",
                places.join(", ")
            );
        };
        let now = Timestamp::now();
        let expiring = |finding: &Finding| {
            let not_after = finding.state.certificate()?.not_after;
            let window = DAY * finding.credential.warning_days(self.warning_days);
            (not_after < (now + window).seconds()).then_some(not_after)
        };
        let findings = || report.findings.iter().zip(&paths);
        let json = || {
            let credentials = findings().map(|(finding, path)| {
                let mut credential = super::node::credential_json(&wire::encode_finding(finding));
                credential["path"] = path.as_str().into();
                credential
            });
            json!({"layout": layout, "role": role, "notes": report.notes, "credentials": credentials.collect::<Value>()})
        };
        let verdict = |finding: &Finding| match (expiring(finding), finding.state.reason()) {
            (Some(not_after), _) => format!("! {}", expiry_phrase(not_after, now)),
            (_, Some(reason)) if finding.required => {
                format!("! {}: {}", finding.state.as_str(), reason.explanation())
            }
            (_, Some(_)) if finding.state.as_str() == "missing" => "absent, and optional".into(),
            (_, Some(reason)) => format!("invalid, and optional: {}", reason.explanation()),
            _ if finding.restart_pending => "renewed, but its process needs a restart".into(),
            _ => "ok".into(),
        };
        let text = || {
            let rows = findings().map(|(finding, path)| {
                let not_after =
                    finding.state.certificate().map(|certificate| certificate.not_after);
                [
                    finding.credential.to_string(),
                    output::moment(not_after),
                    verdict(finding),
                    path.clone(),
                ]
            });
            let notes: String = report
                .notes
                .iter()
                .map(|note| format!("Note: {}.\n", note.explanation()))
                .collect();
            format!(
                "A {role} node with the {layout} layout.\n{notes}\n{}",
                output::table(&["CREDENTIAL", "EXPIRES", "STATUS", "PATH"], rows)
            )
        };
        self.output.print(json, text)?;
        for (_, path) in
            findings().filter(|it| it.0.state.reason() == Some(Reason::MalformedKubeconfig))
        {
            if let Ok(Err(why)) = root.read(path).map(|file| kubeconfig::current(&file)) {
                output::note(format_args!("{path}: {why}"));
            }
        }
        Ok(Found::problem_if(
            report.findings.iter().any(|it| it.is_lacking() || expiring(it).is_some()),
        ))
    }
}
