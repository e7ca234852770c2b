use super::{ObjectKind::*, *};
use crate::{
    samples::{NOW, POLICY, object},
    time::{DAY, HOUR},
};

const OUTLOOK: Outlook = Outlook { warning_days: POLICY.warning_days, now: NOW };
const YEAR: Duration = DAY.saturating_mul(365);

fn read(before: &State, kind: ObjectKind, objects: impl IntoIterator<Item = Object>) -> State {
    let mut reading = Reading::default();
    objects.into_iter().for_each(|object| reading.section(kind).add(kind, object, OUTLOOK));
    before.after(Some(reading), false, 1, OUTLOOK)
}

fn names(state: &State) -> Vec<&str> {
    let objects = state.known.sections.values().flat_map(|section| &section.objects);
    objects.map(|object| object.name.as_str()).collect()
}

#[test]
fn thousands_of_objects_leave_the_worst_and_a_count() {
    let ignored = (0..5000)
        .map(|_| Object { fails_open: true, ..object(ValidatingWebhook, "open", YEAR, HOUR) });
    let closed = [
        object(ValidatingWebhook, "closed", YEAR, DAY * 3),
        object(ValidatingWebhook, "fine", YEAR, DAY * 200),
    ];
    let state = read(&State::default(), ValidatingWebhook, ignored.chain(closed));
    let section = &state.known.sections[&ValidatingWebhook];
    assert_eq!(
        (names(&state)[0], section.objects.len(), section.omitted),
        ("closed", MAX_KEPT, 4901)
    );

    let healthy = (100..300).map(|days| object(ApiService, &days.to_string(), YEAR, DAY * days));
    assert_eq!(names(&read(&State::default(), ApiService, healthy)), ["100"]);
}

#[test]
fn only_a_whole_read_clears_anything() {
    let objects =
        [object(TlsSecret, "late", YEAR, DAY), object(TlsSecret, "on-time", HOUR * 6, HOUR * 5)];
    let troubled = read(&State::default(), TlsSecret, objects);
    assert_eq!(names(&troubled), ["late", "on-time"]);
    for reading in [Some(Reading::failed("down")), None] {
        let blind = troubled.after(reading, false, 1, OUTLOOK);
        assert_eq!((names(&blind), blind.is_available(&POLICY, NOW)), (vec!["late"], false));
        assert_eq!(blind.due(&POLICY, NOW), Some(NOW + RETRY));
        assert_eq!(read(&blind, TlsSecret, []).known, Reading::default());
    }
    assert_eq!(troubled.after(None, true, 1, OUTLOOK), State { served: 1, ..State::default() });
}

#[test]
fn a_brief_certificate_is_read_again_before_it_would_count_as_late() {
    let state =
        read(&State::default(), TlsSecret, [object(TlsSecret, "brief", MINUTE * 80, MINUTE * 40)]);
    assert_eq!(state.due(&POLICY, NOW), Some(NOW + MINUTE * 30 - RECHECK_AHEAD));
    let state = read(&state, TlsSecret, [object(TlsSecret, "long", YEAR, DAY * 100)]);
    assert_eq!(state.due(&POLICY, NOW), Some(NOW + POLICY.inspection_interval));
}

#[test]
fn a_days_token_warns_until_it_has_been_seen_to_be_replaced() {
    let warns =
        |state: &State| state.known.sections[&KubeconfigToken].objects[0].warns_from(45) < NOW;
    let token = |left| [object(KubeconfigToken, "", DAY, left)];
    let pasted = read(&State::default(), KubeconfigToken, token(HOUR * 12));
    assert!(warns(&pasted) && warns(&read(&pasted, KubeconfigToken, token(HOUR * 12))));
    let replaced = read(&pasted, KubeconfigToken, token(HOUR * 24));
    let replaced = replaced.after(Some(Reading::failed("a blip")), false, 1, OUTLOOK);
    assert!(!warns(&replaced) && !warns(&read(&replaced, KubeconfigToken, token(HOUR * 24))));
}

#[test]
fn a_gap_keeps_what_is_late_and_only_in_the_namespaces_that_it_covers() {
    let nearly_late = |name| object(TlsSecret, name, HOUR * 8, HOUR + RECHECK_AHEAD);
    let before = read(&State::default(), TlsSecret, ["a/gone", "b/unread"].map(nearly_late));
    let mut partial = Reading::default();
    partial.fail(TlsSecret, "403");
    partial.section(TlsSecret).unread_namespaces.push("b".into());
    assert_eq!(names(&before.after(Some(partial), false, 1, OUTLOOK)), ["b/unread"]);
}

#[test]
fn a_right_that_is_taken_away_keeps_a_problem_and_never_makes_one() {
    for (left, kept) in [(DAY, 1), (DAY * 100, 0)] {
        let before = read(&State::default(), ApiService, [object(ApiService, "a", YEAR, left)]);
        let mut forbidden = Reading::default();
        forbidden.section(ApiService).gap = Some(Gap::Forbidden);
        assert_eq!(names(&before.after(Some(forbidden), false, 1, OUTLOOK)).len(), kept);
    }
}

#[test]
fn a_broken_object_is_read_again_before_its_alert_fires_and_then_less_often() {
    let mut state = State::default();
    for minutes in [2, 4, 8, 8] {
        state = read(&state, ApiService, [Object::new(ApiService, "a", Condition::Refused)]);
        assert_eq!(state.due(&POLICY, NOW), Some(NOW + MINUTE * minutes));
    }
}

#[test]
fn an_owner_can_say_how_late_an_issuer_renews() {
    let late_renewer = object(MutatingWebhook, "a", YEAR, DAY * 20).renewed_with(Some(DAY * 16));
    assert_eq!(late_renewer.warns_from(45), NOW + DAY * 8);
    assert!(late_renewer.critical_from(MutatingWebhook) > Some(NOW + DAY * 15));
}

#[test]
fn the_inventory_keeps_the_first_dates_through_a_failure_and_knows_where_it_ends() {
    let healthy =
        (100..1100).rev().map(|days| object(TlsSecret, &days.to_string(), YEAR * 9, DAY * days));
    let whole = read(&State::default(), TlsSecret, healthy);
    let blind = whole.after(Some(Reading::failed("down")), false, 1, OUTLOOK);
    for state in [whole, blind] {
        let section = &state.known.sections[&TlsSecret];
        let listed: Vec<u32> = section.dates().map(|(_, name)| name.parse().unwrap()).collect();
        assert_eq!(listed, (100..=300).collect::<Vec<_>>());
        assert_eq!(section.unlisted_from, Some((NOW + DAY * 301).seconds()));
    }
}
