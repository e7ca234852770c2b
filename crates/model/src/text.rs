//! Text from agents, tenants and users, made safe to store, log and show.

use std::error::Error;

const CLEAN_MAX_CHARS: usize = 400;
const QUOTED_MAX_CHARS: usize = 80;

/// One bounded line with no control characters (PostgreSQL rejects NUL, terminals obey ESC).
/// It stops at a PEM header, so a peer that puts a key in an error can't make us keep it.
pub fn clean(text: &str) -> String {
    shorten(text, CLEAN_MAX_CHARS)
}

/// A user's word, quoted for an error message.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", shorten(text, QUOTED_MAX_CHARS))
}

/// The text up to its first PEM header, after which anything may be a key.
pub fn before_pem(text: &str) -> &str {
    // "LS0tLS1CRUdJTi" is "-----BEGIN" in base64, as a kubeconfig holds it.
    let pem = ["-----BEGIN", "LS0tLS1CRUdJTi"].iter().filter_map(|header| text.find(header)).min();
    &text[..pem.unwrap_or(text.len())]
}

fn shorten(text: &str, max_chars: usize) -> String {
    let safe = before_pem(text);
    let mut chars = safe.chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut line: String = chars.by_ref().take(max_chars).collect();
    if safe.len() < text.len() || chars.next().is_some() {
        line.push('…');
    }
    line
}

/// An error and its sources on one cleaned line, leaving out a source that its parent repeats.
pub fn error_chain(error: &(dyn Error + 'static)) -> String {
    let mut line = error.to_string();
    for source in std::iter::successors(error.source(), |&error| error.source()) {
        let cause = source.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    clean(&line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cleaned_text_is_one_bounded_line() {
        assert_eq!(clean("a\0b\n\x1b[0m"), "a b  [0m");
        assert_eq!(clean(&"é".repeat(1000)).chars().count(), CLEAN_MAX_CHARS + 1);
    }

    #[test]
    fn cleaned_text_stops_before_a_pem_block() {
        assert_eq!(clean("oops -----BEGIN PRIVATE KEY-----\nMIIE"), "oops …");
        assert_eq!(clean("key: LS0tLS1CRUdJTiBSU0Eg"), "key: …");
    }
}
