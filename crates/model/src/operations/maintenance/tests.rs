use super::{RotationState::*, *};
use crate::samples::POLICY;

fn hour(n: u32) -> Timestamp {
    Timestamp::from_seconds(0) + HOUR * n
}

fn run(state: &mut Maintenance, reason: EndReason, now: Timestamp) {
    let request = Request { id: "c".into(), scheduled: true, ..Request::default() };
    state.accept(request, now).unwrap();
    assert_eq!(state.next_start(&POLICY), None);
    assert!(state.advance("c", Progress::Ended { reason, detail: String::new() }, now));
}

#[test]
fn a_failure_is_retried_twice_and_only_success_moves_the_due_time() {
    let mut state = Maintenance::default();
    assert_eq!(state.due(&POLICY), None);
    state.set_mode(RenewalMode::Automatic, hour(0));
    state.set_mode(RenewalMode::Automatic, hour(5));
    for start in [12, 13, 14, 26, 27] {
        assert_eq!(state.next_start(&POLICY), Some(hour(start)));
        run(&mut state, EndReason::GateFailed, hour(start));
        assert_eq!(state.due(&POLICY), Some(hour(12)));
    }
    run(&mut state, EndReason::Unchanged, hour(28));
    assert_eq!(state.next_start(&POLICY), Some(hour(40)));
    assert_eq!(state.next_start(&Policy { scheduled_renewal: false, ..POLICY }), None);
}

#[test]
fn an_unconfirmed_stop_keeps_the_lock_until_its_own_id_releases_it() {
    let mut state = Maintenance::default();
    run(&mut state, EndReason::Unconfirmed, hour(0));
    assert!(state.is_lock_retained());
    assert_eq!(state.accept(Request::default(), hour(1)), Err(Refusal::Locked("c".into())));
    assert_eq!(state.release("d"), Err(Refusal::OtherHolder("c".into())));
    assert_eq!(state.release("c"), Ok(()));
    state.accept(Request { id: "d".into(), ..Request::default() }, hour(1)).unwrap();
    assert_eq!(state.release("d"), Err(Refusal::StillRunning("d".into())));
    assert!(state.report_rotation(Running, None, "r", hour(1)).is_err());
}

#[test]
fn a_rotation_holds_the_lock_and_a_repeated_phase_is_not_progress() {
    let mut state = Maintenance::default();
    let mut report = |to, phase, at| {
        state.report_rotation(to, phase, &format!("r{at}"), hour(at)).unwrap();
        let rotation = state.rotation.clone().unwrap();
        (rotation.id, rotation.progress_at, state.lock.clone().map(|lock| lock.retained))
    };
    assert_eq!(report(Running, Some("a"), 0), ("r0".into(), hour(0), Some(false)));
    assert_eq!(report(Running, Some("a"), 1), ("r0".into(), hour(0), Some(false)));
    assert_eq!(report(Running, Some("b"), 2), ("r0".into(), hour(2), Some(false)));
    assert_eq!(report(Failed, None, 3), ("r0".into(), hour(3), Some(true)));
    assert_eq!(report(Running, None, 4), ("r0".into(), hour(4), Some(false)));
    assert_eq!(report(Succeeded, None, 5), ("r0".into(), hour(5), None));
    assert_eq!(report(Running, None, 6), ("r6".into(), hour(6), Some(false)));
}

#[test]
fn a_lock_that_the_database_lost_comes_back_retained_unless_its_work_is_known_to_have_ended() {
    let mut remembered = Maintenance::default();
    remembered.accept(Request { id: "c".into(), ..Request::default() }, hour(0)).unwrap();
    let restored = |mut stored: Maintenance| {
        stored.restore_lock(&remembered, hour(1));
        (stored.is_lock_retained(), stored.operations[0].end.clone().unwrap().reason)
    };
    assert_eq!(restored(Maintenance::default()), (true, EndReason::Unconfirmed));
    assert_eq!(restored(remembered.clone()), (true, EndReason::Unconfirmed));

    let mut ended = Maintenance::default();
    run(&mut ended, EndReason::Renewed, hour(0));
    assert_eq!(restored(ended), (false, EndReason::Renewed));
}

#[test]
fn a_rotation_that_the_database_lost_holds_the_lock_again_and_can_go_on() {
    let mut remembered = Maintenance::default();
    remembered.report_rotation(Running, Some("a"), "r", hour(0)).unwrap();
    let mut stored = Maintenance::default();
    stored.restore_lock(&remembered, hour(1));
    assert_eq!(stored, remembered);
}

#[test]
fn a_cycle_whose_end_alone_was_lost_has_still_succeeded() {
    let mut stored = Maintenance::default();
    stored.accept(Request { id: "one".into(), ..Request::default() }, hour(0)).unwrap();
    let mut remembered = stored.clone();
    remembered.advance("one", Obstacle::new(EndReason::Renewed, "").into(), hour(1));
    stored.interrupt(hour(2));
    stored.restore_lock(&remembered, hour(2));
    assert_eq!(stored, remembered);
}
