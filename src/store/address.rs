//! Where the database is, and how to connect to it. Every connection is made here.
//!
//! sqlx drops the parameters of a URL that it doesn't know. Each of those is honoured here, or
//! named: in an error if it would guard the connection, and else in a warning.
//! No error quotes the URL, which holds a password.

mod parameters;

#[cfg(test)]
mod tests;

use std::{env, str::FromStr, time::Duration};

use futures::future::BoxFuture;
use reqwest::Url;
use sqlx::{
    ConnectOptions, Connection, PgConnection, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions, PgSslMode},
};
use tokio::time::timeout;

use self::parameters::{Parameters, Roots, Target};

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const PING_TIMEOUT: Duration = Duration::from_millis(500);

/// Each message continues a sentence whose subject is the setting.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadUrl {
    #[error(
        "must be postgres://USER:PASSWORD@HOST:PORT/DATABASE, with the password percent-encoded"
    )]
    Malformed,
    #[error(
        "has a list of hosts, which is not supported; give one name that follows the primary, \
         with target_session_attrs=read-write if you like"
    )]
    HostList,
    #[error("has a value of {0} that can't be used")]
    BadValue(&'static str),
    #[error("sets {name}, which is supported only as: {}", .allowed.join(", "))]
    UnsupportedValue { name: &'static str, allowed: &'static [&'static str] },
    #[error("sets {0}, which is not supported; remove it")]
    UnsupportedParameter(&'static str),
}

/// It has no `Debug`: it holds a password.
#[derive(Clone)]
pub struct DatabaseAddress {
    options: PgConnectOptions,
    target: Target,
    connect_timeout: Duration,
    warnings: Vec<String>,
}

impl FromStr for DatabaseAddress {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        if has_host_list(text) {
            return Err(BadUrl::HostList);
        }
        let mut url = Url::parse(text).map_err(|_| BadUrl::Malformed)?;
        if !matches!(url.scheme(), "postgres" | "postgresql") {
            return Err(BadUrl::Malformed);
        }
        let parameters = Parameters::of(&url)?;
        url.query_pairs_mut().clear().extend_pairs(&parameters.for_driver);
        let options = PgConnectOptions::from_url(&url).map_err(|_| BadUrl::Malformed)?;
        let ssl_mode = ssl_mode(options.get_ssl_mode(), parameters.roots);
        let no_effect = |name: &String| format!("sets {name}, which has no effect");
        let mut warnings: Vec<_> = parameters.ignored.iter().map(no_effect).collect();
        if parameters.roots.is_some() && matches!(ssl_mode, PgSslMode::Allow | PgSslMode::Prefer) {
            warnings.push(
                "sets sslrootcert, which its sslmode never checks; add sslmode=verify-full".into(),
            );
        }
        Ok(Self {
            options: options.ssl_mode(ssl_mode),
            target: parameters.target,
            connect_timeout: parameters.connect_timeout.unwrap_or(DEFAULT_CONNECT_TIMEOUT),
            warnings,
        })
    }
}

impl From<PgConnectOptions> for DatabaseAddress {
    fn from(options: PgConnectOptions) -> Self {
        Self {
            options,
            target: Target::Any,
            connect_timeout: DEFAULT_CONNECT_TIMEOUT,
            warnings: Vec::new(),
        }
    }
}

/// Read from the text, since a list with ports is no URL at all.
fn has_host_list(text: &str) -> bool {
    let after_scheme = text.split_once("://").map_or("", |(_, rest)| rest);
    let authority = after_scheme.split(['/', '?', '#']).next().unwrap_or_default();
    let hosts = authority.rsplit('@').next().unwrap_or_default();
    // With an '@' further on, this may be the start of a password that lacks its escapes.
    hosts.contains(',') && (authority.contains('@') || !after_scheme.contains('@'))
}

/// As in libpq, `require` checks the server once there is a CA to check it with. sqlx's doesn't.
fn ssl_mode(given: PgSslMode, roots: Option<Roots>) -> PgSslMode {
    let has_ca_variable = env::var_os("PGSSLROOTCERT").is_some_and(|path| !path.is_empty());
    match (given, roots) {
        (PgSslMode::Disable, _) => given,
        (_, Some(Roots::System)) => PgSslMode::VerifyFull,
        (PgSslMode::Require, Some(Roots::File)) => PgSslMode::VerifyCa,
        (PgSslMode::Require, None) if has_ca_variable => PgSslMode::VerifyCa,
        _ => given,
    }
}

/// Prepares a connection that has just been made.
pub type Configure = for<'a> fn(&'a mut PgConnection) -> BoxFuture<'a, sqlx::Result<()>>;

impl DatabaseAddress {
    /// Each continues a sentence whose subject is the setting.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// For the connections of one replica, which `name` tells from the others'.
    pub fn for_application(mut self, name: &str) -> Self {
        self.options = self.options.application_name(name).disable_statement_logging();
        self
    }

    /// Outside any pool.
    pub async fn connect(&self) -> sqlx::Result<PgConnection> {
        let connecting = async {
            let mut db = PgConnection::connect_with(&self.options).await?;
            check_target(self.target, &mut db).await?;
            Ok(db)
        };
        timeout(self.connect_timeout, connecting).await.unwrap_or(Err(sqlx::Error::PoolTimedOut))
    }

    /// Connects only when it is first used.
    pub fn pool(&self, size: u32, configure: Configure) -> PgPool {
        let target = self.target;
        PgPoolOptions::new()
            .max_connections(size)
            // It also covers the wait for a free connection, which a short limit must not cut.
            .acquire_timeout(self.connect_timeout.max(DEFAULT_CONNECT_TIMEOUT))
            .idle_timeout(IDLE_TIMEOUT)
            // sqlx's own ping has no limit, so each connection that a failover left in a black hole
            // would cost one call.
            .test_before_acquire(false)
            .before_acquire(|db, _| {
                Box::pin(async move {
                    let answer = timeout(PING_TIMEOUT, db.ping()).await;
                    answer.unwrap_or(Err(sqlx::Error::PoolTimedOut)).map(|()| true)
                })
            })
            .after_connect(move |db, _| {
                Box::pin(async move {
                    check_target(target, db).await?;
                    configure(db).await
                })
            })
            .connect_lazy_with(self.options.clone())
    }
}

/// The same questions that libpq asks for `target_session_attrs`.
async fn check_target(target: Target, db: &mut PgConnection) -> sqlx::Result<()> {
    let (question, refusal) = match target {
        Target::Any => return Ok(()),
        Target::Primary => (
            "SELECT pg_is_in_recovery()",
            "the server is a standby, and target_session_attrs is primary",
        ),
        Target::ReadWrite => (
            "SELECT current_setting('transaction_read_only')::boolean",
            "the server takes no writes, and target_session_attrs is read-write",
        ),
    };
    let is_unfit: bool = sqlx::query_scalar(question).fetch_one(db).await?;
    if is_unfit { Err(sqlx::Error::Configuration(refusal.into())) } else { Ok(()) }
}

/// For printing. A password can be in a URL's user part or in its query.
pub fn without_secrets(text: &str) -> String {
    // An unescaped '/', '?' or '#' in a password leaves part of it where the host should be.
    let is_unambiguous = |url: &Url| match text.matches('@').count() {
        0 => true,
        1 => !url.username().is_empty(),
        _ => false,
    };
    let Some(mut url) = Url::parse(text).ok().filter(is_unambiguous) else {
        return "<hidden>".into();
    };
    let _ = url.set_password(url.password().map(|_| "hidden"));
    url.set_query(url.query().map(|_| "hidden"));
    url.set_fragment(None);
    url.into()
}
