//! Keeps tokens and keys out of the notes that people have us store.

/// Shorter than a line of PEM or a token, longer than a word.
const MAX_UNBROKEN_CHARS: usize = 40;

/// It catches the usual shapes. No test can catch every secret.
pub fn looks_secret(note: &str) -> bool {
    let words = |joiners: &'static str| {
        note.split(move |c: char| !c.is_ascii_alphanumeric() && !joiners.contains(c))
    };
    let is_long = |word: &str| word.len() > MAX_UNBROKEN_CHARS;
    // Long host names have dashes too, but no capitals.
    let is_base64url =
        |word: &str| is_long(word) && word.contains(|c: char| c.is_ascii_uppercase());
    let is_bootstrap_token =
        |word: &str| word.trim_matches('.').split('.').map(str::len).eq([6, 16]);
    note.contains("-----BEGIN")
        || words("+/_").any(is_long)
        || words("-_~").any(is_base64url)
        || words(".").any(is_bootstrap_token)
}

#[cfg(test)]
mod tests {
    use super::looks_secret;

    #[test]
    fn tokens_are_told_from_words() {
        for token in [
            "abcdef.0123456789abcdef.",
            "sha256~Qm9ndXMtdG9r-ZW4tZm9yLXRl-c3RzLW9ubHk_0123",
            &"a1".repeat(32),
        ] {
            assert!(looks_secret(&format!("used {token} to join")), "{token}");
        }
        assert!(!looks_secret(
            "renewed prod-eu-west-1-control-plane-7f9c5b6d8-x2x4z.example.com, see CHG-4711"
        ));
    }
}
