use super::*;

fn labels(text: &str) -> Labels {
    text.parse().unwrap()
}

fn numbered(count: usize) -> String {
    (0..count).map(|number| format!("n{number}=v,")).collect()
}

#[test]
fn what_would_need_escaping_or_is_past_a_limit_is_refused() {
    let longest = "a".repeat(MAX_CHARS);
    labels(&format!("{longest}={longest}"));
    labels(&numbered(MAX_LABELS));
    for (bad, cause) in [
        ("team", "is not NAME=VALUE"),
        ("team=", "label value"),
        ("team=a\"b", "label value"),
        ("team=a\nb", "label value"),
        ("team=é", "label value"),
        ("__name__=a", "label name"),
        (&format!("{longest}a=a"), "label name"),
        (&format!("a={longest}a"), "label value"),
        ("a=1,a=2", "given twice"),
        ("a-b=1,a.b=2", "both be label_a_b"),
        (&numbered(MAX_LABELS + 1), "at most 16"),
    ] {
        let error = bad.parse::<Labels>().unwrap_err().to_string();
        assert!(error.contains(cause), "{bad}: {error}");
    }
    assert!(labels(&numbered(MAX_LABELS)).with(&labels("more=1")).is_err());
}

#[test]
fn an_operators_labels_come_before_copied_ones() {
    assert_eq!(labels("a-b=own").or(&labels("a.b=copy,c=copy")), labels("a-b=own,c=copy"));
    let full = labels(&numbered(MAX_LABELS));
    assert_eq!(full.or(&labels("a=copy")), full);
}

#[test]
fn a_selector_needs_every_term_and_reads_back_as_written() {
    let cluster = labels("env=live,team=a");
    for (text, expected) in [
        ("env=live", true),
        (" env == live , team ", true),
        ("env=live,team=b", false),
        ("env!=live", false),
        ("region!=eu", true),
        ("region", false),
        ("!region", true),
        ("!team", false),
    ] {
        let selector: Selector = text.parse().unwrap();
        assert_eq!(selector.matches(&cluster), expected, "{text}");
        assert_eq!(selector.to_string().parse(), Ok(selector));
    }
    for bad in ["", "env=", "=a", "a,,b", "!a=b", "env in (a)", &["a"; 33].join(",")] {
        assert!(bad.parse::<Selector>().is_err(), "{bad}");
    }
}
