use super::{
    admission::{Application, Caller, Seat, Terms, admit, admit_vouched, check_in},
    ids::KeyHash,
    refusal::Refusal,
    *,
};
use crate::{credentials::Role, time::HOUR};

const NOW: Timestamp = Timestamp::from_seconds(1_800_000_000);
const LIFE: Duration = DAY.saturating_mul(30);

fn terms(control_plane: bool) -> Terms {
    Terms {
        control_plane,
        created_at: NOW - HOUR,
        expires_at: NOW + HOUR,
        max_uses: Some(2),
        uses: 1,
        revoked: false,
    }
}

fn key(number: u8) -> KeyHash {
    KeyHash([number; 32])
}

fn caller(number: u8) -> Caller {
    Caller { key: key(number), address: "10.0.0.1".parse().unwrap(), expires_at: NOW + LIFE }
}

fn apply(terms: &Terms, role: Option<Role>, taken: Option<&Seat>) -> Result<Seat, Refusal> {
    let application = Application { caller: &caller(1), role, id: EnrolmentId([7; 16]) };
    admit(terms, &application, taken, true, NOW)
}

fn enrolled() -> Seat {
    apply(&terms(false), None, None).unwrap()
}

fn listed(role: Role) -> Seat {
    Seat { role, self_registered: false, enrolment: None, ..enrolled() }
}

#[test]
fn a_token_that_has_lapsed_admits_no_one() {
    for (terms, refusal) in [
        (Terms { expires_at: NOW, ..terms(false) }, Refusal::TokenExpired),
        (Terms { uses: 2, ..terms(false) }, Refusal::TokenUsedUp),
        (Terms { revoked: true, ..terms(false) }, Refusal::TokenRevoked),
    ] {
        assert_eq!(apply(&terms, None, None), Err(refusal));
    }
}

#[test]
fn only_the_token_makes_a_control_plane() {
    use Role::{ControlPlane, Etcd, Worker};
    for (has_right, claimed, role) in [
        (false, Some(ControlPlane), Worker),
        (false, None, Worker),
        (false, Some(Etcd), Etcd),
        (true, Some(ControlPlane), ControlPlane),
        (true, None, Worker),
        (true, Some(Worker), Worker),
    ] {
        let seat = apply(&terms(has_right), claimed, None).unwrap();
        let is_trusted = seat.enrolment.unwrap().control_plane;
        assert_eq!((seat.role, is_trusted), (role, role == ControlPlane));
    }
    let adopted = apply(&terms(false), Some(Worker), Some(&listed(ControlPlane)));
    assert_eq!(adopted, Err(Refusal::NoControlPlaneRight));
}

#[test]
fn a_name_is_free_if_it_is_silent_and_not_enrolled_or_was_revoked_before_the_token() {
    let outcome =
        |seat: Seat| apply(&terms(false), None, Some(&seat)).map(|new| new.self_registered);
    assert_eq!(outcome(listed(Role::Worker)), Ok(false));
    assert_eq!(outcome(Seat { is_live: true, ..listed(Role::Worker) }), Err(Refusal::NameTaken));
    assert_eq!(outcome(enrolled()), Err(Refusal::NameTaken));
    let revoked = |at| Seat { revoked_at: Some(at), ..enrolled() };
    assert_eq!(outcome(revoked(NOW)), Err(Refusal::TokenPredatesRevocation));
    assert_eq!(outcome(revoked(NOW - DAY)), Ok(true));
}

#[test]
fn a_cluster_may_vouch_for_a_live_node_again_but_not_without_end() {
    let application = Application { caller: &caller(2), role: None, id: EnrolmentId([8; 16]) };
    let again = |seat: Seat| admit_vouched(Role::Worker, &application, Some(&seat), false, NOW);
    let twelfth = (0..12).try_fold(Seat { is_live: true, ..enrolled() }, |seat, _| again(seat));
    assert_eq!(again(twelfth.unwrap()), Err(Refusal::TooOften));
    assert_eq!(again(listed(Role::ControlPlane)), Err(Refusal::NoControlPlaneRight));
}

#[test]
fn the_old_key_works_until_the_new_one_is_used() {
    let call =
        |seat: &Seat, held, new: Option<u8>| check_in(seat, &caller(held), new.map(key), NOW);
    let reply_lost = call(&enrolled(), 1, Some(2)).unwrap();
    let restarted = call(&reply_lost, 1, None).unwrap();
    let renewed = call(&restarted, 1, Some(3)).unwrap();
    assert_eq!(call(&renewed, 2, None), Err(Refusal::UnknownKey));
    let confirmed = call(&renewed, 3, None).unwrap();
    assert_eq!(call(&confirmed, 1, Some(4)), Err(Refusal::UnknownKey));
}

#[test]
fn an_expired_identity_renews_within_its_grace_and_a_revoked_one_never() {
    let renew = |seat: &Seat, now| check_in(seat, &caller(1), Some(key(2)), now).map(drop);
    assert_eq!(renew(&enrolled(), NOW + LIFE + DAY * 90), Ok(()));
    assert_eq!(renew(&enrolled(), NOW + LIFE + DAY * 91), Err(Refusal::AwayTooLong));
    let revoked = Seat { revoked_at: Some(NOW), ..enrolled() };
    assert_eq!(renew(&revoked, NOW), Err(Refusal::NodeRevoked));
}

#[test]
fn a_node_moves_twelve_times_an_hour_and_undoes_no_operators_address() {
    let edited = Seat { address: "node.example.com".parse().unwrap(), ..enrolled() };
    let mut seat = check_in(&edited, &caller(1), None, NOW).unwrap();
    assert_eq!(seat, edited);
    let at = |port| Caller { address: format!("10.0.0.2:{port}").parse().unwrap(), ..caller(1) };
    for port in 1..=20 {
        seat = check_in(&seat, &at(port), None, NOW).unwrap();
    }
    assert_eq!(seat.address, at(12).address);
    assert_eq!(check_in(&seat, &at(20), None, NOW + HOUR).unwrap().address, at(20).address);
}

#[test]
fn renewal_is_due_well_before_it_is_overdue() {
    let life = Duration::from_secs(20);
    let overdue_after = |age| is_overdue(NOW, NOW + life, NOW + age);
    assert_eq!([0.0, 1.0].map(|chance| renew_in(life, chance).as_secs()), [9, 11]);
    assert_eq!([14, 16].map(Duration::from_secs).map(overdue_after), [false, true]);
}
