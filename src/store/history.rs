//! Notices that the database has gone back in time, as after a failover to a standby that lagged,
//! or a restore.
//!
//! The fleet's revision can't tell, since the next edit reuses a lost one. So each write that
//! matters also moves its replica's *signature* forward, and every replica remembers the latest
//! that it has seen of each. A replica checks before it signs, so no lost signature is made again.
//! A recovery begins a new *era*, in which what was remembered of the last one no longer counts.

use std::collections::HashMap;

use notafter_actors::ports::StoreError;
use notafter_model::{
    fleet::Revision,
    schedule::ownership::ReplicaId,
    time::{DAY, Timestamp},
};
use parking_lot::Mutex;

use super::{error::Result, rows::stamp, session::Session};

#[derive(Default)]
pub struct History(Mutex<Option<Marks>>);

/// How far the database is known to have come.
#[derive(Debug, Clone, Default)]
pub struct Marks {
    pub era: i64,
    pub revision: Revision,
    signatures: HashMap<ReplicaId, Timestamp>,
}

/// The database's marks at one moment of its own clock.
pub struct Reading {
    pub marks: Marks,
    pub now: Timestamp,
    pub standing: Standing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Continues,
    WentBack,
    /// It went back, and another replica has begun a new era.
    Recovered,
}

impl Marks {
    /// Signatures are deleted after a week, so those of more than six days ago are left out.
    fn standing_of(&self, found: &Self, now: Timestamp) -> Standing {
        let is_lost = |(replica, signed_at): (&ReplicaId, &Timestamp)| {
            *signed_at > now - DAY * 6 && found.signatures.get(replica) < Some(signed_at)
        };
        if found.era > self.era {
            Standing::Recovered
        } else if found.era < self.era
            || found.revision < self.revision
            || self.signatures.iter().any(is_lost)
        {
            Standing::WentBack
        } else {
            Standing::Continues
        }
    }
}

impl History {
    /// In a snapshot this must be the first query, and in a write it must come before `sign`.
    pub async fn read(&self, session: &mut Session) -> Result<Reading> {
        // Taken first, since what a later commit teaches us may not be in our own answer.
        let remembered = self.0.lock().clone();
        let row = sqlx::query!(
            r#"SELECT era, revision, clock_timestamp() AS "now!", replicas, times
               FROM fleet, (SELECT array_agg(replica) AS replicas, array_agg(signed_at) AS times
                            FROM signatures) signed"#
        );
        let row = row.fetch_one(session.db()).await?;
        let times = row.times.into_iter().flatten().map(stamp);
        let signatures = row.replicas.into_iter().flatten().zip(times).collect();
        let marks = Marks { era: row.era, revision: row.revision, signatures };
        let now = stamp(row.now);
        let standing =
            remembered.map_or(Standing::Continues, |known| known.standing_of(&marks, now));
        Ok(Reading { marks, now, standing })
    }

    /// Fails unless the database has all that we have seen of it.
    pub async fn check(&self, session: &mut Session) -> Result<Reading> {
        let reading = self.read(session).await?;
        if reading.standing != Standing::Continues {
            return Err(StoreError::HistoryChanged.into());
        }
        self.learn(reading.marks.clone());
        Ok(reading)
    }

    /// Adds our signature to the transaction and to `marks`, which are to be learnt once it commits.
    pub async fn sign(session: &mut Session, replica: ReplicaId, marks: &mut Marks) -> Result<()> {
        let signed_at = sqlx::query_scalar!(
            "INSERT INTO signatures AS own VALUES ($1, clock_timestamp())
             ON CONFLICT (replica) DO UPDATE
             SET signed_at = GREATEST(own.signed_at + interval '1 microsecond', excluded.signed_at)
             RETURNING signed_at",
            replica
        );
        marks.signatures.insert(replica, stamp(signed_at.fetch_one(session.db()).await?));
        Ok(())
    }

    pub fn learn(&self, committed: Marks) {
        let mut slot = self.0.lock();
        let known = slot.get_or_insert_with(|| committed.clone());
        if known.era != committed.era {
            return;
        }
        known.revision = known.revision.max(committed.revision);
        for (replica, signed_at) in committed.signatures {
            let latest = known.signatures.entry(replica).or_insert(signed_at);
            *latest = signed_at.max(*latest);
        }
    }

    pub fn begin_era(&self, era: i64) {
        *self.0.lock() = Some(Marks { era, ..Marks::default() });
    }
}

#[cfg(test)]
mod tests {
    use notafter_model::{samples::NOW, time::MINUTE};

    use super::*;

    fn marks(era: i64, revision: Revision, signed_at: Option<Timestamp>) -> Marks {
        Marks { era, revision, signatures: signed_at.map(|at| (7, at)).into_iter().collect() }
    }

    #[test]
    fn a_lost_write_shows_whatever_the_revision_says() {
        let known = marks(1, 10, Some(NOW));
        for (found, standing) in [
            (marks(1, 10, Some(NOW)), Standing::Continues),
            (marks(1, 11, Some(NOW + MINUTE)), Standing::Continues),
            (marks(1, 99, Some(NOW - MINUTE)), Standing::WentBack),
            (marks(1, 99, None), Standing::WentBack),
            (marks(1, 9, Some(NOW)), Standing::WentBack),
            (marks(0, 10, Some(NOW)), Standing::WentBack),
            (marks(2, 10, None), Standing::Recovered),
        ] {
            assert_eq!(known.standing_of(&found, NOW), standing, "{found:?}");
        }
        assert_eq!(known.standing_of(&marks(1, 10, None), NOW + DAY * 7), Standing::Continues);
    }
}
