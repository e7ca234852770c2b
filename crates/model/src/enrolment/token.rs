//! A join token as people handle it: `notafter1.ID.SECRET.PIN[.PIN]`.

use std::{fmt, str::FromStr};

use super::ids::{KeyHash, TokenId};

pub const PREFIX: &str = "notafter1";
/// Two are enough for a CA's roll-over.
pub const MAX_PINS: usize = 8;

/// It has no `Display`, and `Debug` leaves the secret out.
#[derive(Clone, PartialEq, Eq)]
pub struct JoinToken {
    pub id: TokenId,
    pub secret: [u8; 32],
    /// The keys of the controller's CAs. A node trusts a controller under any of them.
    pub pins: Vec<KeyHash>,
}

/// It never quotes the text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum InvalidToken {
    #[error("this is not a join token, which starts with `{PREFIX}.`; see `notafter token create`")]
    NotAToken,
    #[error(
        "the join token is cut short or damaged; copy all that `notafter token create` printed"
    )]
    Damaged,
}

impl JoinToken {
    /// The whole text, secret included.
    pub fn reveal(&self) -> String {
        let pins: Vec<_> = self.pins.iter().map(KeyHash::to_string).collect();
        format!("{PREFIX}.{}.{}.{}", self.id, hex::encode(self.secret), pins.join("."))
    }

    fn from_parts<'a>(mut parts: impl Iterator<Item = &'a str>) -> Option<Self> {
        let id = parts.next()?.parse().ok()?;
        let mut secret = [0; 32];
        hex::decode_to_slice(parts.next()?, &mut secret).ok()?;
        let pins: Vec<_> = parts.map(|pin| pin.parse().ok()).collect::<Option<_>>()?;
        (1..=MAX_PINS).contains(&pins.len()).then_some(Self { id, secret, pins })
    }
}

impl FromStr for JoinToken {
    type Err = InvalidToken;

    fn from_str(text: &str) -> Result<Self, InvalidToken> {
        let mut parts = text.trim().split('.');
        if parts.next() != Some(PREFIX) {
            return Err(InvalidToken::NotAToken);
        }
        Self::from_parts(parts).ok_or(InvalidToken::Damaged)
    }
}

impl fmt::Debug for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinToken").field("id", &self.id).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> JoinToken {
        let pins = vec![KeyHash([3; 32]), KeyHash([4; 32])];
        JoinToken { id: TokenId([1; 8]), secret: [0xab; 32], pins }
    }

    #[test]
    fn a_token_reads_back_from_a_line_of_a_file() {
        assert_eq!(format!("{}\r\n", token().reveal()).parse(), Ok(token()));
    }

    #[test]
    fn a_token_that_is_cut_short_is_refused() {
        let text = token().reveal();
        let without_pins = text.rsplitn(3, '.').last().unwrap();
        for cut in [&text[..text.len() - 1], without_pins, PREFIX] {
            assert_eq!(cut.parse::<JoinToken>(), Err(InvalidToken::Damaged));
        }
        assert_eq!("abcdef.0123456789abcdef".parse::<JoinToken>(), Err(InvalidToken::NotAToken));
    }

    #[test]
    fn debugging_shows_only_the_id() {
        assert_eq!(format!("{:?}", token()), "JoinToken { id: 0101010101010101, .. }");
    }
}
