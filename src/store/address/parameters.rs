//! What becomes of each parameter in the query of the database's URL.

use std::{net::IpAddr, str::FromStr, time::Duration};

use reqwest::Url;
use sqlx::postgres::PgSslMode;

use super::BadUrl;

/// libpq's parameters that guard a connection, and that sqlx lacks. Each is refused, but for the
/// values here, which ask for what sqlx does anyway.
const GUARDS: &[(&str, &[&str])] = &[
    ("channel_binding", &["disable", "prefer"]),
    ("gssencmode", &["disable", "prefer"]),
    ("require_auth", &[]),
    ("requirepeer", &[]),
    ("requiressl", &["0"]),
    ("ssl", &["false"]),
    ("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
    ("sslcertmode", &["allow"]),
    ("sslcrl", &[]),
    ("sslcrldir", &[]),
];
const TARGETS: &[&str] = &["any", "read-write", "primary", "prefer-standby"];
const MAX_NAME_CHARS: usize = 40;

/// The kind of server that `target_session_attrs` asks for.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Target {
    #[default]
    Any,
    ReadWrite,
    Primary,
}

/// What `sslrootcert` names.
#[derive(Clone, Copy)]
pub enum Roots {
    File,
    System,
}

#[derive(Default)]
pub struct Parameters {
    /// Those that sqlx honours.
    pub for_driver: Vec<(String, String)>,
    pub target: Target,
    pub roots: Option<Roots>,
    pub connect_timeout: Option<Duration>,
    /// The names of those that have no effect, as they may be shown.
    pub ignored: Vec<String>,
}

impl Parameters {
    pub fn of(url: &Url) -> Result<Self, BadUrl> {
        let mut parameters = Self::default();
        // A password with an unescaped '?' or '&' leaves the rest of itself where a name should be.
        let mut may_be_secret = url.query().is_some_and(|query| query.contains('@'));
        for (name, value) in url.query_pairs() {
            if !parameters.take(&name, &value)? {
                parameters.ignored.push(shown(&name, may_be_secret));
            }
            may_be_secret |= name == "password";
        }
        Ok(parameters)
    }

    /// Says whether the parameter has the effect that it asks for.
    fn take(&mut self, name: &str, value: &str) -> Result<bool, BadUrl> {
        if self.check_for_driver(name, value)? {
            self.for_driver.push((name.to_owned(), value.to_owned()));
            return Ok(true);
        }
        match name {
            // To libpq, an empty value is an absent one.
            _ if value.is_empty() => {}
            "sslrootcert" | "ssl-root-cert" | "ssl-ca" => self.roots = Some(Roots::System),
            // It applies only where there is no application_name, and there always is one.
            "fallback_application_name" => {}
            "connect_timeout" => {
                let seconds: i32 = parse("connect_timeout", value)?;
                let limit = Duration::from_secs(seconds.unsigned_abs().into());
                self.connect_timeout = (seconds > 0).then_some(limit);
            }
            "target_session_attrs" => self.target = target(value)?,
            _ => {
                let Some(&(name, allowed)) = GUARDS.iter().find(|(known, _)| *known == name) else {
                    return Ok(false);
                };
                if allowed.is_empty() {
                    return Err(BadUrl::UnsupportedParameter(name));
                }
                if !allowed.iter().any(|word| word.eq_ignore_ascii_case(value)) {
                    return Err(BadUrl::UnsupportedValue { name, allowed });
                }
            }
        }
        Ok(true)
    }

    /// Says whether sqlx honours it. Its own errors would quote the value and not name the key.
    fn check_for_driver(&mut self, name: &str, value: &str) -> Result<bool, BadUrl> {
        let is_one_socket = value.starts_with('/') && !value.contains(",/");
        match name {
            "host" | "hostaddr" | "port" if value.contains(',') && !is_one_socket => {
                return Err(BadUrl::HostList);
            }
            "sslmode" | "ssl-mode" => _ = parse::<PgSslMode>("sslmode", value)?,
            "hostaddr" => _ = parse::<IpAddr>("hostaddr", value)?,
            "port" => _ = parse::<u16>("port", value)?,
            "statement-cache-capacity" => _ = parse::<usize>("statement-cache-capacity", value)?,
            "sslrootcert" | "ssl-root-cert" | "ssl-ca" if !matches!(value, "" | "system") => {
                self.roots = Some(Roots::File);
            }
            "sslcert" | "ssl-cert" | "sslkey" | "ssl-key" => {}
            "host" | "dbname" | "user" | "password" | "options" => {}
            _ => return Ok(name.starts_with("options[") && name.ends_with(']')),
        }
        Ok(true)
    }
}

fn parse<T: FromStr>(name: &'static str, value: &str) -> Result<T, BadUrl> {
    value.parse().map_err(|_| BadUrl::BadValue(name))
}

fn target(value: &str) -> Result<Target, BadUrl> {
    match value {
        // With one host there is nothing to prefer.
        "any" | "prefer-standby" => Ok(Target::Any),
        "read-write" => Ok(Target::ReadWrite),
        "primary" => Ok(Target::Primary),
        _ => Err(BadUrl::UnsupportedValue { name: "target_session_attrs", allowed: TARGETS }),
    }
}

fn shown(name: &str, may_be_secret: bool) -> String {
    let is_word = (1..=MAX_NAME_CHARS).contains(&name.len())
        && name.chars().all(|letter| letter.is_ascii_alphabetic() || "-_".contains(letter));
    if is_word && !may_be_secret {
        name.to_owned()
    } else {
        "an unknown parameter (or part of a password that is not percent-encoded)".into()
    }
}
