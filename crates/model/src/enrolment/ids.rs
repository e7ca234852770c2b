//! Random ids and hashes, which are written in hexadecimal.

use std::{fmt, str::FromStr};

use crate::deserialize_from_str;

/// It never quotes the text, which may be a token given in the wrong place.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{what} is {digits} hexadecimal digits")]
pub struct InvalidId {
    what: &'static str,
    digits: usize,
}

macro_rules! hex_bytes {
    ($(#[$meta:meta])* $name:ident, $length:literal, $what:literal) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; $length]);

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                let mut bytes = [0; $length];
                hex::decode_to_slice(text.trim(), &mut bytes)
                    .map_err(|_| InvalidId { what: $what, digits: 2 * $length })?;
                Ok(Self(bytes))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&hex::encode(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        deserialize_from_str!($name);
    };
}

hex_bytes!(
    /// The public part of a join token.
    TokenId,
    8,
    "a token's id"
);
hex_bytes!(
    /// Of one enrolment of one node. It outlasts renewals, but not a revocation.
    EnrolmentId,
    16,
    "an enrolment's id"
);
hex_bytes!(
    /// The SHA-256 of a SubjectPublicKeyInfo.
    KeyHash,
    32,
    "a key's hash"
);
