//! Brings the schema up to date when a replica starts.

use std::time::Duration;

use anyhow::bail;
use notafter_model::text;
use sqlx::migrate::MigrateError;

use super::{database::Database, error::Class};

const RETRY: Duration = Duration::from_millis(500);

/// Waits for the database to be reachable, and fails on what waiting won't cure.
pub async fn run(database: &Database) -> anyhow::Result<()> {
    let mut last_cause = String::new();
    loop {
        let attempt = async {
            let mut db = database.address.connect().await?;
            // Replicas take turns under sqlx's lock. An older one must accept a newer one's work.
            sqlx::migrate!().set_ignore_missing(true).run_direct(None, &mut db, false).await
        };
        let error = match attempt.await {
            Ok(()) => return Ok(()),
            Err(MigrateError::Execute(error)) => error,
            // A replica that is still running can get in a migration's way.
            Err(MigrateError::ExecuteMigration(error, _))
                if matches!(Class::of(&error), Class::Contention | Class::ReadOnly) =>
            {
                error
            }
            Err(other) => bail!("cannot migrate the database: {other}"),
        };
        let cause = text::error_chain(&error);
        if Class::of(&error) == Class::Misconfigured {
            bail!("cannot use the database; check database.url: {cause}");
        }
        if cause != last_cause {
            tracing::warn!(cause, "waiting for the database");
            last_cause = cause;
        }
        tokio::time::sleep(RETRY).await;
    }
}
