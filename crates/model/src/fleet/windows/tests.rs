use super::*;
use crate::time::{HOUR, MINUTE, rfc3339};

fn at(time: &str) -> Timestamp {
    rfc3339::parse(&format!("{time}:00Z")).unwrap()
}

fn windows(texts: &[&str]) -> Windows {
    Windows::parse(texts).unwrap()
}

#[test]
fn a_window_follows_its_zones_clocks_across_midnight_and_their_changes() {
    // Berlin's clocks go forward on 28 March 2027 at 01:00 UTC, and back on 31 October.
    #[rustfmt::skip]
    let cases = [
        ("Sat 02:00-06:00 Europe/Berlin", "2027-01-04T00:00", "2027-01-09T01:00", "2027-01-09T05:00"),
        ("Sat 02:00-06:00 Europe/Berlin", "2027-07-05T00:00", "2027-07-10T00:00", "2027-07-10T04:00"),
        ("Sat 02:00-06:00 UTC", "2027-01-09T06:00", "2027-01-16T02:00", "2027-01-16T06:00"),
        ("Sun 22:00-04:00 UTC", "2027-01-11T03:00", "2027-01-11T03:00", "2027-01-11T04:00"),
        ("Sun 22:00-00:00 UTC", "2027-01-10T03:00", "2027-01-10T22:00", "2027-01-11T00:00"),
        ("Mon 00:00-24:00 Pacific/Auckland", "2027-01-10T00:00", "2027-01-10T11:00", "2027-01-11T11:00"),
        ("Sat 22:00-06:00 Europe/Berlin", "2027-03-27T00:00", "2027-03-27T21:00", "2027-03-28T04:00"),
        ("Sat 22:00-06:00 Europe/Berlin", "2027-10-30T00:00", "2027-10-30T20:00", "2027-10-31T05:00"),
        ("Sun 02:30-03:15 Europe/Berlin", "2027-03-27T00:00", "2027-03-28T01:00", "2027-03-28T01:15"),
        ("Sun 01:00-02:30 Europe/Berlin", "2027-03-27T00:00", "2027-03-28T00:00", "2027-03-28T01:00"),
        ("Sun 02:00-03:00 Europe/Berlin", "2027-03-21T02:00", "2027-04-04T00:00", "2027-04-04T01:00"),
        ("Sun 02:30-04:00 Europe/Berlin", "2027-10-30T00:00", "2027-10-31T00:30", "2027-10-31T03:00"),
        // Santiago's skip midnight itself.
        ("Sun 00:00-02:00 America/Santiago", "2027-09-04T00:00", "2027-09-05T04:00", "2027-09-05T05:00"),
    ];
    for (text, now, opens, closes) in cases {
        let (windows, opens, closes) = (windows(&[text]), at(opens), at(closes));
        assert_eq!(windows.next_span(at(now)), Some(opens..closes), "{text} at {now}");
        assert_eq!(windows.is_open(at(now)), at(now) == opens, "{text} at {now}");
        assert!(windows.is_open(closes - MINUTE) && !windows.is_open(closes), "{text}");
    }
}

#[test]
fn several_windows_add_up_and_what_overlaps_counts_once() {
    let several = windows(&["Wed 10:00-10:20 UTC", "Sat 02:00-02:30 UTC", "Wed 10:10-10:40 UTC"]);
    let monday = at("2027-01-04T00:00");
    assert_eq!(several.next_open(monday), at("2027-01-06T10:00"));
    assert_eq!(several.after_open_for(monday, HOUR), Some(at("2027-01-09T02:20")));
}

#[test]
fn no_window_is_always_open_and_one_that_cannot_be_read_never_is() {
    let now = at("2027-01-04T00:00");
    assert!(Windows::default().is_open(now));
    assert_eq!(Windows::default().after_open_for(now, HOUR), Some(now + HOUR));

    let stored = vec!["Mon-Sun 00:00-24:00 Mars/Olympus".to_owned()];
    let unreadable = Windows::from_stored(stored.clone());
    assert_eq!((unreadable.next_open(now), unreadable.texts()), (Timestamp::NEVER, stored));
    assert_eq!(windows(&["Sat 02:00-06:00 UTC"]).next_span(Timestamp::NEVER), None);
}

#[test]
fn a_window_is_written_one_way_and_a_mistake_is_named() {
    for (given, written) in [
        (" sunday, SAT  2:00-06:00 europe/berlin", "Sat,Sun 02:00-06:00 Europe/Berlin"),
        ("Fri-Mon 22:00-04:00 utc", "Mon,Fri-Sun 22:00-04:00 UTC"),
    ] {
        assert_eq!(windows(&[given, written]).texts(), [written]);
    }
    for (given, cause) in [
        ("", "is not a window;"),
        ("Sat 02:00-06:00", "and a time zone"),
        ("Sat 02:00 - 06:00 UTC", "is not a window;"),
        ("Sat Sun 02:00-06:00 UTC", "is not a day"),
        ("Sät 02:00-06:00 UTC", "is not a day"),
        ("Sat 02:00-25:00 UTC", "hours"),
        ("Sat 24:00-02:00 UTC", "hours"),
        ("Sat 2:3-4:00 UTC", "hours"),
        ("Sat 02:00-02:00 UTC", "a whole day is"),
        ("Sat 02:00-06:00 +02:00", "IANA"),
        ("Sat 02:00-06:00 ../../etc/localtime", "IANA"),
    ] {
        let refusal = Windows::parse(&[given]).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{given}: {refusal}");
    }
    let many: Vec<_> = (0..=MAX_WINDOWS).map(|hour| format!("Sat {hour}:00-23:00 UTC")).collect();
    assert_eq!(Windows::parse(&many), Err(BadWindow::TooMany));
}
