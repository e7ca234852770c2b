use super::{Action::*, *};
use crate::{
    credentials::Credential,
    samples::{self, NOW},
    time::HOUR,
};

const OLD: i64 = 1_000_000;
const NEW: i64 = 900_000_000;

/// A node whose CA ends at `not_after`. One named `cp-…` is a control plane, and has the key.
fn node(name: &str, not_after: i64) -> Surveyed {
    let is_control_plane = name.starts_with("cp-");
    let peer = (name.parse().unwrap(), samples::node(1).address);
    let ca = Authority {
        credential: Credential::KUBERNETES_CA,
        id: "ours".into(),
        not_after,
        copies_until: not_after,
        has_key: is_control_plane,
    };
    let group = KeyGroup { scope: "aescbc secrets".into(), key_names: vec!["old".into()] };
    Surveyed {
        member: Member { peer, is_control_plane, was_silent: false, kubelet_had_expired: false },
        survey: Ok(RepairSurvey {
            authorities: vec![ca],
            signs_kubelets: is_control_plane,
            runs_etcd: true,
            encryption: Encryption { groups: vec![group], api_servers: 1 },
            ..Default::default()
        }),
    }
}

fn with(mut node: Surveyed, change: impl FnOnce(&mut RepairSurvey)) -> Surveyed {
    change(node.survey.as_mut().unwrap());
    node
}

fn refusing(name: &str, reason: EndReason) -> Surveyed {
    Surveyed { survey: Err(Obstacle::new(reason, "no")), ..node(name, OLD) }
}

fn with_lost_kubelet(name: &str) -> Surveyed {
    with(node(name, NEW), |survey| survey.kubelet = Life::Expired)
}

fn outline(steps: &[Step]) -> String {
    let describe = |step: &Step| {
        let mark = if step.is_missed() { "!" } else { "" };
        format!("{mark}{} {}", step.node, step.action)
    };
    steps.iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn extend(nodes: &[Surveyed], days: Option<u32>) -> Result<String, EndReason> {
    let request = Request { kind: OperationKind::CaExtension, days, ..Default::default() };
    let plan = ca_extension::plan(nodes, &request, &[], NOW);
    plan.map(|steps| outline(&steps)).map_err(|obstacle| obstacle.reason)
}

#[test]
fn an_extension_signs_once_and_renews_only_what_was_cut_short() {
    let nodes = [
        node("cp-1", OLD),
        with(node("cp-2", OLD), |survey| survey.leaves = Life::CutShort),
        node("cp-3", OLD),
        with(node("w-1", OLD), |survey| survey.kubelet = Life::CutShort),
        refusing("w-2", EndReason::AgentUnreachable),
    ];
    assert_eq!(
        extend(&nodes, Some(3650)).unwrap(),
        "cp-1 sign_cas, cp-2 install_cas, cp-3 install_cas, \
         cp-1 restart_control_plane, cp-1 restart_kubelet, cp-2 renew_and_restart, \
         cp-2 restart_kubelet, cp-3 restart_control_plane, cp-3 restart_kubelet, cp-1 publish_ca, \
         w-1 install_cas, w-1 rescue_kubelet, !w-2 install_cas, cp-1 restart_addons"
    );
}

#[test]
fn an_extension_never_shortens_and_a_second_one_finishes_the_first() {
    let lasting =
        [node("cp-1", NEW), node("w-1", NEW), refusing("w-2", EndReason::AgentUnreachable)];
    assert_eq!(extend(&lasting, Some(365)).unwrap(), "");

    let signed = with(node("cp-1", NEW), |survey| survey.is_unpublished = true);
    let unrestarted = with(node("w-1", NEW), |survey| survey.owed = vec![Component::Kubelet]);
    let stale_copy = with(node("w-2", NEW), |survey| survey.authorities[0].copies_until = OLD);
    assert_eq!(
        extend(&[signed, unrestarted, stale_copy], Some(3650)).unwrap(),
        "cp-1 publish_ca, w-2 install_cas, w-2 restart_kubelet, cp-1 restart_addons, \
         w-1 restart_kubelet"
    );
}

#[test]
fn an_expired_ca_passes_no_gate_and_brings_kubelets_back_first() {
    let expired = with(node("cp-1", 0), |survey| {
        (survey.has_expired, survey.leaves, survey.kubelet) = (true, Life::Expired, Life::Expired);
    });
    let request = Request { days: Some(10), ..Default::default() };
    let steps = ca_extension::plan(&[expired, node("cp-2", 0)], &request, &[], NOW).unwrap();
    assert!(steps.iter().all(|step| step.gate == Gate::Open));
    let expected = "cp-1 sign_cas, cp-2 install_cas, cp-1 renew_only, cp-1 revive_kubelet, \
                    cp-1 restart_etcd, cp-2 restart_etcd, cp-1 restart_rest";
    assert!(outline(&steps).starts_with(expected), "{}", outline(&steps));
}

#[test]
fn a_control_planes_expired_kubelet_is_back_before_an_extensions_first_gate() {
    let lost = with(node("cp-1", OLD), |survey| survey.kubelet = Life::Expired);
    let request = Request { days: Some(3650), ..Default::default() };
    let steps = ca_extension::plan(&[lost], &request, &[], NOW).unwrap();
    assert_eq!(outline(&steps[..3]), "cp-1 revive_kubelet, cp-1 restart_kubelet, cp-1 sign_cas");
    assert_eq!((steps[1].gate, steps[2].gate), (Gate::Open, Gate::ControlPlaneHealthy));
}

#[test]
fn a_second_kubelet_rescue_pays_the_restart_that_the_first_owes_after_the_others() {
    let owing = with(node("w-1", NEW), |survey| survey.owed = vec![Component::Kubelet]);
    let steps = kubelet_rescue::plan(&[node("cp-1", NEW), owing, with_lost_kubelet("w-2")], None);
    assert_eq!(outline(&steps.unwrap()), "w-2 rescue_kubelet, w-1 restart_kubelet");
}

#[test]
fn an_admins_expired_kubeconfig_is_no_reason_to_drop_the_gates() {
    let stops = |name| {
        let report = samples::report_of([samples::finding(Credential::named(name), 0)]);
        renewal::has_stopped_a_component(&report, NOW)
    };
    assert_eq!(["admin", "super-admin", "etcd-peer"].map(stops), [false, false, true]);
}

#[test]
fn an_extension_that_could_not_work_everywhere_is_refused() {
    use EndReason::*;
    let keyless = |name| with(node(name, OLD), |survey| survey.authorities[0].has_key = false);
    let stranger = with(node("w-1", OLD), |survey| survey.authorities[0].id = "theirs".into());
    for (nodes, reason) in [
        (vec![node("w-1", OLD)], NoControlPlane),
        (vec![keyless("cp-1")], CaWithoutKey),
        (vec![node("cp-1", OLD), node("cp-2", OLD)], TwoControlPlaneNodes),
        (vec![node("cp-1", OLD), refusing("cp-2", AgentUnreachable)], AgentUnreachable),
        (vec![node("cp-1", OLD), refusing("w-1", NotAllowed)], NotAllowed),
        (vec![node("cp-1", OLD), stranger], NodeNotReady),
    ] {
        assert_eq!(extend(&nodes, Some(3650)), Err(reason));
    }
    let one_has_the_key = [keyless("cp-1"), keyless("cp-2"), node("cp-3", OLD)];
    assert!(extend(&one_has_the_key, Some(3650)).unwrap().starts_with("cp-3 sign_cas"));
}

#[test]
fn only_expired_kubelets_are_rescued_and_one_out_of_reach_is_named() {
    let mut silent = refusing("w-3", EndReason::AgentUnreachable);
    silent.member.kubelet_had_expired = true;
    let nodes = [with_lost_kubelet("cp-1"), node("w-1", NEW), with_lost_kubelet("w-2"), silent];
    let plan = |only: Option<&str>| {
        let only = only.map(|name| name.parse().unwrap());
        let steps = kubelet_rescue::plan(&nodes, only.as_ref());
        steps.map(|steps| outline(&steps)).map_err(|obstacle| obstacle.reason)
    };
    assert_eq!(
        plan(None).unwrap(),
        "cp-1 revive_kubelet, cp-1 restart_kubelet, w-2 rescue_kubelet, !w-3 rescue_kubelet"
    );
    assert_eq!(plan(Some("w-2")).unwrap(), "w-2 rescue_kubelet");
    assert_eq!(plan(Some("w-1")).unwrap(), "");
    assert_eq!(plan(Some("w-3")), Err(EndReason::AgentUnreachable));
    assert_eq!(plan(Some("w-4")), Err(EndReason::NodeNotReady));

    let no_signer = [refusing("cp-1", EndReason::NotAllowed), with_lost_kubelet("w-1")];
    assert_eq!(kubelet_rescue::plan(&no_signer, None).unwrap_err().reason, EndReason::NotAllowed);
    assert_eq!(
        outline(&kubelet_rescue::after_a_rescue(&no_signer).with_api),
        "!w-1 rescue_kubelet"
    );
}

fn holding(name: &str, keys: &[&str]) -> Surveyed {
    let keys = keys.iter().map(|key| key.to_string()).collect();
    with(node(name, NEW), |survey| survey.encryption.groups[0].key_names = keys)
}

#[test]
fn a_rotation_can_stop_after_any_step_and_another_can_start_from_there() {
    let mut keys = [vec!["old"], vec!["old"], vec!["old"]];
    let survey =
        |keys: &[Vec<&str>; 3]| [0, 1, 2].map(|nth| holding(&format!("cp-{nth}"), &keys[nth]));
    let steps = key_rotation::plan(&survey(&keys)).unwrap();
    assert_eq!(steps.len(), 11);
    for step in steps {
        assert_eq!(key_rotation::gate(&survey(&keys), step.action, "new"), Ok(()));
        let own = &mut keys[step.node.as_str()[3..].parse::<usize>().unwrap()];
        match step.action {
            MakeKey | AddKey => own.push("new"),
            PromoteKey => own.reverse(),
            RemoveOldKeys => own.truncate(1),
            _ => {}
        }
        assert!(key_rotation::plan(&survey(&keys)).is_ok());
    }
    assert_eq!(keys, [["new"]; 3]);
}

#[test]
fn a_rotation_goes_no_further_than_every_server_can_follow() {
    let gate = |nodes: &[Surveyed], next| key_rotation::gate(nodes, next, "new").is_ok();
    let added = [holding("cp-1", &["old", "new"]), holding("cp-2", &["old"])];
    assert!(gate(&added, AddKey) && !gate(&added, PromoteKey));
    let promoted = [holding("cp-1", &["new", "old"]), holding("cp-2", &["old", "new"])];
    assert!(gate(&promoted, PromoteKey) && !gate(&promoted, RemoveOldKeys));
    assert!(!gate(&[holding("cp-1", &["old"]), holding("cp-2", &["other"])], MakeKey));
    let unknown_server = with(node("cp-1", NEW), |survey| survey.encryption.api_servers = 2);
    assert!(!gate(&[unknown_server], MakeKey));
}

/// Runs one operation to its end, with its first step begun unless that is missed.
fn run(maintenance: &mut Maintenance, kind: OperationKind, steps: Vec<Step>, reason: EndReason) {
    let id = format!("{kind}-{}", maintenance.operations.len());
    maintenance.accept(Request { id: id.clone(), kind, ..Default::default() }, NOW).unwrap();
    for progress in [
        Progress::Planned(steps),
        Progress::StepStarted { index: 0, expires_at: NOW },
        Obstacle::new(reason, "").into(),
    ] {
        maintenance.advance(&id, progress, NOW);
    }
}

fn step(action: Action) -> Step {
    Step::new(&node("w-1", NEW).member.peer, Gate::NodeAnswers, action)
}

#[test]
fn half_a_rotation_keeps_the_lock_from_all_but_another_rotation() {
    let mut maintenance = Maintenance::default();
    run(&mut maintenance, OperationKind::KeyRotation, vec![], EndReason::GateFailed);
    assert!(maintenance.is_lock_retained());
    run(
        &mut maintenance,
        OperationKind::KeyRotation,
        vec![step(MakeKey)],
        EndReason::OperationFailed,
    );
    let rotation = maintenance.rotation.clone().unwrap();
    assert_eq!((rotation.state, &*rotation.phase), (RotationState::Failed, "make_key"));
    assert!(maintenance.ensure_open_to(OperationKind::Renewal).is_err());
    assert_eq!(maintenance.telling_cycle(), None);

    run(&mut maintenance, OperationKind::KeyRotation, vec![step(MakeKey)], EndReason::Unconfirmed);
    assert!(maintenance.ensure_open_to(OperationKind::KeyRotation).is_err());
}

#[test]
fn other_work_hides_neither_a_failure_nor_a_node_that_was_missed() {
    let mut maintenance = Maintenance::default();
    maintenance.set_mode(crate::policy::RenewalMode::Automatic, NOW - HOUR);
    let due = maintenance.due(&samples::POLICY);
    let missed = step(InstallCas).missed();
    run(&mut maintenance, OperationKind::CaExtension, vec![missed.clone()], EndReason::Extended);
    run(&mut maintenance, OperationKind::Renewal, vec![], EndReason::GateFailed);
    run(&mut maintenance, OperationKind::Renewal, vec![], EndReason::WindowClosed);
    for _ in 0..2 * OPERATIONS_KEPT {
        run(&mut maintenance, OperationKind::KubeletRescue, vec![], EndReason::Unchanged);
    }
    assert_eq!(maintenance.operations.len(), OPERATIONS_KEPT);
    assert_eq!(maintenance.telling_cycle().unwrap().state(), OperationState::Failed);
    assert_eq!(maintenance.due(&samples::POLICY), due);
    assert_eq!(
        (maintenance.nodes_behind(), maintenance.next_catch_up()),
        (vec![missed.node], Some(NOW))
    );

    run(&mut maintenance, OperationKind::Rescue, vec![], EndReason::Renewed);
    run(&mut maintenance, OperationKind::CaExtension, vec![], EndReason::Unchanged);
    assert_eq!(maintenance.telling_cycle().unwrap().state(), OperationState::Succeeded);
    assert_eq!(maintenance.next_catch_up(), None);
}

#[test]
fn a_worker_that_is_missed_loses_its_later_steps_too() {
    let mut operation = Operation::accepted(Request::catch_up(), NOW);
    operation.record(Progress::Planned(vec![step(InstallCas), step(RestartKubelet)]), NOW);
    assert!(matches!(operation.next(&[]), Next::PassGate { index: 0, .. }));
    operation.record(Progress::StepMissed { index: 0 }, NOW);
    let ended = Obstacle::new(EndReason::Unchanged, "").into();
    assert_eq!(operation.next(&[]), Next::Record(ended));
}
