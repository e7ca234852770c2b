//! Inspects the node that we run on. `check` and the agent share this, and it writes nothing.
//!
//! `layouts` reads the node's configuration into a `Setup`, `locate` looks each row of the catalog
//! up in that, and `load` reads the files. `cross_check`, `served` and `restarts` then compare them
//! with each other and with what runs. Of the files that share a label, the report has the worst.

mod api_server;
mod arguments;
mod configuration;
mod cross_check;
mod extra;
mod file;
mod layouts;
mod load;
mod locate;
mod places;
mod restarts;
mod served;
mod setup;
mod signature;

#[cfg(test)]
mod tests;

use notafter_model::{
    credentials::{
        Certificate, Credential, DEFAULT_WARNING_DAYS, Finding, Layout, NodeMetadata, Note, Report,
        Role,
    },
    time::Timestamp,
};
use notafter_transport::clock;

pub use self::{api_server::api_server, file::File, layouts::MARKS};
pub(crate) use self::{
    arguments::resolve,
    configuration::items,
    places::Places,
    signature::{KeyMatch, match_key, signs},
};
use crate::host::{glob::Glob, root::Root};

pub const ADMIN_CONF: &str = "/etc/kubernetes/admin.conf";

/// What the node's owner decides. No request can change it.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Scope {
    /// Also inspect this PEM file or kubeconfig, as `extra`. It may hold * and ?, and be repeated
    #[arg(long = "extra-file", value_name = "PATH")]
    pub extra_files: Vec<Glob>,
    /// --root is this running node, mounted elsewhere, so also check what it serves [default: only if --root is /]
    #[arg(long)]
    pub live: bool,
}

pub struct Inspection {
    pub role: Role,
    pub report: Report,
    /// Where each finding came from, in the same order.
    pub paths: Vec<String>,
    /// Every file, in catalog order, and within a label the worst first.
    pub files: Vec<File>,
}

/// Reads only the files that the node's own configuration names.
pub fn inspect(root: &Root, role: Option<Role>, node_name: Option<&str>) -> Inspection {
    examine(root, &Scope::default(), role, node_name)
}

impl Scope {
    /// `node_name` only helps to pick this host's files from among other hosts'.
    pub fn inspect(&self, root: &Root, role: Option<Role>, node_name: Option<&str>) -> Inspection {
        let scope = Self { live: self.live || root.is_whole_machine(), ..self.clone() };
        examine(root, &scope, role, node_name)
    }
}

fn examine(root: &Root, scope: &Scope, given: Option<Role>, node_name: Option<&str>) -> Inspection {
    let now = clock::now();
    let quick_root = root.keeping_folders_open();
    let is_partial = scope.live && !root.is_whole_machine();
    let host = setup::Host { root: &quick_root, is_partial, given_role: given, node_name };
    let (mut setup, mut files) = layouts::read_live_one(host);

    files.extend(extra::read(host, &scope.extra_files));
    cross_check::run(&setup, &mut files, now);
    restarts::mark(&quick_root, &mut setup, &mut files);
    if scope.live && setup.is_recognised {
        // Handshakes take long enough for a folder to be replaced.
        served::compare(root, &mut setup, &mut files, now);
    } else {
        setup.notes.push(Note::ServedUnseen);
    }
    if files.iter().any(|file| file.is_key_unseen) {
        setup.notes.push(Note::KeysUnseen);
    }
    if extra::has_root_kubeconfig_expired(host, now) {
        setup.notes.push(Note::RootKubeconfigExpired);
    }
    let is_kubeadms = setup.layout == Layout::Kubeadm && setup.role == Role::ControlPlane;
    if is_kubeadms && files.iter().any(|file| is_ca_without_key(&quick_root, file)) {
        setup.notes.push(Note::CaKeyAbsent);
    }
    if is_kubeadms && files.iter().any(is_intermediate_ca) {
        setup.notes.push(Note::IntermediateCa);
    }
    drop_repeats(&mut files);
    files.sort_by_key(|file| (file.finding.credential, rank(&file.finding, now)));
    conclude(setup, files, given)
}

fn is_ca_without_key(root: &Root, file: &File) -> bool {
    file.finding.credential == Credential::KUBERNETES_CA
        && file.finding.state.certificate().is_some()
        && file.path.strip_suffix(".crt").is_some_and(|stem| !root.exists(&format!("{stem}.key")))
}

fn is_intermediate_ca(file: &File) -> bool {
    file.finding.credential.is_kubeadms_ca()
        && file.certificates.first().is_some_and(|ca| ca.subject != ca.issuer)
}

/// A copy of a CA is worth a line only if it says something that the CA's own does not.
fn drop_repeats(files: &mut Vec<File>) {
    let (copies, mut kept): (Vec<_>, Vec<_>) =
        files.drain(..).partition(|file| file.finding.credential == Credential::CA_COPY);
    for copy in copies {
        let repeats = |other: &File| {
            let is_same = match copy.finding.state.certificate() {
                Some(_) => other.finding.credential.is_ca() || other.path == copy.path,
                None => other.path == copy.path,
            };
            is_same
                && other.finding.state == copy.finding.state
                && copy.finding.conflict.is_none_or(|own| other.finding.conflict == Some(own))
        };
        if !kept.iter().any(repeats) {
            kept.push(copy);
        }
    }
    *files = kept;
}

/// The worst sorts first: what pages, then what is broken, then what is next to need attention.
fn rank(finding: &Finding, now: Timestamp) -> impl Ord + use<> {
    let critical = finding.windows(DEFAULT_WARNING_DAYS).critical.zip(finding.state.certificate());
    let is_critical = critical
        .is_some_and(|(window, found)| now > Timestamp::from_seconds(found.not_after) - window);
    let warns_from = finding.warns_from(DEFAULT_WARNING_DAYS).unwrap_or(Timestamp::NEVER);
    (!is_critical, !finding.is_broken(), !finding.restart_pending, warns_from)
}

fn conclude(mut setup: setup::Setup, files: Vec<File>, given: Option<Role>) -> Inspection {
    let layout = setup.is_recognised.then_some(setup.layout);
    let labels = files.chunk_by(|left, right| left.finding.credential == right.finding.credential);
    let worst: Vec<&File> = labels.map(|files| &files[0]).collect();
    let moved = worst.iter().filter(|file| {
        let default = layout.and_then(|layout| file.finding.credential.default_path(layout));
        default.as_ref() != Some(&file.path)
    });
    setup.notes.sort();
    setup.notes.dedup();
    let report = Report {
        layout,
        notes: setup.notes,
        findings: worst.iter().map(|file| file.finding).collect(),
        paths: moved.map(|file| (file.finding.credential, file.path.as_str().into())).collect(),
        actual_role: given.is_some_and(|given| given != setup.role).then_some(setup.role),
        cross_checked: true,
        metadata: NodeMetadata::default(),
    };
    let paths = worst.iter().map(|file| file.path.clone()).collect();
    Inspection { role: setup.role, report, paths, files }
}

impl Inspection {
    /// Of the certificates whose dates the report has. Nothing is parsed for it until it is asked for.
    pub fn metadata(&self) -> NodeMetadata {
        let describe = |(credential, reported): (Credential, &Certificate)| {
            let mut certificates = self.files.iter().flat_map(|file| &file.certificates);
            let found = certificates.find(|certificate| certificate.summary == *reported)?;
            Some((credential, notafter_formats::metadata::read(&found.der)?))
        };
        self.report.certificates().filter_map(describe).collect()
    }

    /// The report as it would be if this file were the worst of its label.
    pub fn report_with(&self, file: &File) -> Report {
        let credential = file.finding.credential;
        let mut report = self.report.clone();
        for finding in report.findings.iter_mut().filter(|old| old.credential == credential) {
            *finding = file.finding;
        }
        let others = report.paths.iter().filter(|(owner, _)| *owner != credential).cloned();
        report.paths = others.chain([(credential, file.path.as_str().into())]).collect();
        report
    }
}
