//! Enums whose spelling is fixed, because it is stored, sent or used as a label value.

use strum::{VariantArray, VariantNames};

/// A word that is not in a closed set.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} is not one of: {}", crate::text::quoted(.given), .allowed.join(", "))]
pub struct UnknownWord {
    pub given: String,
    pub allowed: &'static [&'static str],
}

/// Parsing ignores case and surrounding space, since people type these words.
pub fn parse<T: VariantArray + VariantNames + Copy>(text: &str) -> Result<T, UnknownWord> {
    let words = <T as VariantNames>::VARIANTS;
    match words.iter().position(|word| word.eq_ignore_ascii_case(text.trim())) {
        Some(index) => Ok(<T as VariantArray>::VARIANTS[index]),
        None => Err(UnknownWord { given: text.to_owned(), allowed: words }),
    }
}

/// Declares an enum whose variants strum spells, the same way for `Display`, `FromStr` and serde.
#[macro_export]
macro_rules! closed_set {
    ($(#[$meta:meta])* $vis:vis enum $name:ident $variants:tt) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray, strum::VariantNames)]
        $(#[$meta])*
        $vis enum $name $variants

        #[allow(dead_code, reason = "not every set needs both")]
        impl $name {
            pub const ALL: &'static [Self] = <Self as strum::VariantArray>::VARIANTS;

            pub fn as_str(self) -> &'static str {
                self.into()
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::closed_set::UnknownWord;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $crate::closed_set::parse(text)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_str(self.as_str())
            }
        }

        $crate::deserialize_from_str!($name);
    };
}

/// Implements `Deserialize` through `FromStr`, so a file is held to the same rules as a flag.
#[macro_export]
macro_rules! deserialize_from_str {
    ($name:ty) => {
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                from.deserialize_str($crate::closed_set::Parse(std::marker::PhantomData))
            }
        }
    };
}

/// The visitor behind [`deserialize_from_str`], which parses without copying the text.
pub struct Parse<T>(pub std::marker::PhantomData<T>);

impl<T: std::str::FromStr<Err: std::fmt::Display>> serde::de::Visitor<'_> for Parse<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}
