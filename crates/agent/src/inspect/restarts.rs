//! Finds the programs that started before their certificate was last written.

use std::cell::LazyCell;

use notafter_model::{
    credentials::{Layout, Note, Program},
    operations::Component,
};

use super::{file::File, setup::Setup};
use crate::host::{processes, root::Root};

/// These two read their kubeconfig once, so a renewed file says nothing of what they run on. The
/// other distributions renew as they start.
pub fn mark(root: &Root, setup: &mut Setup, files: &mut [File]) {
    if setup.layout != Layout::Kubeadm {
        return;
    }
    let running = LazyCell::new(|| processes::list(root).filter(|_| root.exists("/proc/stat")));
    for file in files.iter_mut().filter(|file| file.is_embedded && file.leaf().is_some()) {
        let component = match file.finding.credential.row().user {
            Some(Program::ControllerManager) => Component::ControllerManager,
            Some(Program::Scheduler) => Component::Scheduler,
            _ => continue,
        };
        let Some((running, written)) = running.as_ref().zip(root.modified(&file.path)) else {
            setup.notes.push(Note::RestartsUnseen);
            continue;
        };
        file.finding.restart_pending = running.iter().any(|process| {
            process.is(component, Some(&file.path))
                && process.started_by.is_some_and(|started| started < written)
        });
    }
}
