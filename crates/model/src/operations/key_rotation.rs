//! Plans a new etcd encryption key.
//!
//! Every step keeps one thing true: each API server has every key that any of them writes with, and
//! every key that etcd holds data under. So a rotation can stop anywhere, and a new one can start
//! from there.

use super::{
    Action, EndReason, Gate, KeyGroup, Obstacle, RepairSurvey, Step, Surveyed,
    survey::{Ready, whole_control_plane},
};

/// The name of the key that an operation makes.
pub fn key_name(operation_id: &str) -> String {
    format!("notafter-{operation_id}")
}

pub fn plan(surveyed: &[Surveyed]) -> Result<Vec<Step>, Obstacle> {
    let servers = agreeing_servers(surveyed)?;
    let (first, _) = servers[0];
    let step = |peer, action| Step::new(peer, Gate::KeysAgree, action);
    let on_each = |action| servers.iter().map(move |(peer, _)| step(peer, action));

    let mut steps = vec![step(first, Action::MakeKey)];
    steps.extend(on_each(Action::AddKey).skip(1).map(|add| add.supplied_by(first)));
    steps.extend(on_each(Action::PromoteKey));
    steps.push(step(first, Action::RewriteResources));
    steps.push(step(first, Action::CheckStoredKeys));
    steps.extend(on_each(Action::RemoveOldKeys));
    Ok(steps)
}

/// Whether `next` is safe, by a fresh survey. A server may have been added since the plan was made.
pub fn gate(surveyed: &[Surveyed], next: Action, new_key: &str) -> Result<(), Obstacle> {
    for ((name, _), survey) in agreeing_servers(surveyed)? {
        let is_ready = |group: &KeyGroup| match next {
            Action::MakeKey | Action::AddKey => true,
            Action::PromoteKey => group.key_names.iter().any(|key| key == new_key),
            _ => group.key_names.first().is_some_and(|key| key == new_key),
        };
        if !survey.encryption.groups.iter().all(is_ready) {
            return Err(disagreement("its API server does not use the new key".into()).on(name));
        }
    }
    Ok(())
}

fn agreeing_servers(surveyed: &[Surveyed]) -> Result<Vec<Ready<'_>>, Obstacle> {
    let servers = whole_control_plane(surveyed)?;
    for ((writer, _), writing) in &servers {
        let running = writing.encryption.api_servers;
        if running as usize > servers.len() {
            return Err(disagreement(format!(
                "the cluster has {running} API servers and {} joined control-plane nodes, \
                 so one of them would never get the key",
                servers.len()
            )));
        }
        for ((reader, _), reading) in &servers {
            if !can_read(reading, writing) {
                let why = format!("its encryption configuration does not agree with {writer}'s");
                return Err(disagreement(why).on(reader));
            }
        }
    }
    Ok(servers)
}

fn can_read(reader: &RepairSurvey, writer: &RepairSurvey) -> bool {
    let (reading, writing) = (&reader.encryption.groups, &writer.encryption.groups);
    let has_write_key = |(own, other): (&KeyGroup, &KeyGroup)| {
        own.scope == other.scope
            && other.key_names.first().is_some_and(|key| own.key_names.contains(key))
    };
    !reading.is_empty()
        && reading.len() == writing.len()
        && reading.iter().zip(writing).all(has_write_key)
}

fn disagreement(why: String) -> Obstacle {
    Obstacle::new(EndReason::ServersDisagree, why)
}
