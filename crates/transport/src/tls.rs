//! A TLS directory, reloaded when it changes.
//!
//! A read may hang, as on a dead mount, so the files are only looked at on a blocking thread, and
//! nobody waits long for it. Until good files are read, the last good ones stay in use.

mod material;

use std::{
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use parking_lot::Mutex;
use rustls::{
    NamedGroup,
    crypto::{CryptoProvider, aws_lc_rs},
};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

pub use self::material::Material;

const FILES: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];
/// Handshakes that come this close together share one look at the files.
const FRESH_FOR: Duration = Duration::from_millis(5);
/// A look that takes longer than this has hung.
const PATIENCE: Duration = Duration::from_secs(1);

/// Enough to notice that a file was replaced or rewritten.
type Version = [Option<(u64, u64, i64, i64)>; 3];

pub struct TlsDir {
    dir: PathBuf,
    mutual: bool,
    state: Mutex<State>,
}

struct State {
    version: Version,
    material: Arc<Material>,
    latest: Look,
}

/// One look at the files.
#[derive(Clone)]
struct Look {
    began: Instant,
    /// When the first of the looks began that have hung since one last ended.
    awaited_since: Instant,
    ended: CancellationToken,
}

impl Look {
    fn new(now: Instant) -> Self {
        Self { began: now, awaited_since: now, ended: CancellationToken::new() }
    }

    /// The next look, if it is due. Each that hangs costs a thread, so the wait between them doubles.
    fn next(&self, now: Instant) -> Option<Self> {
        if self.ended.is_cancelled() {
            return (now >= self.began + FRESH_FOR).then(|| Self::new(now));
        }
        let wait = PATIENCE.max(self.began - self.awaited_since);
        (now >= self.began + wait)
            .then(|| Self { awaited_since: self.awaited_since, ..Self::new(now) })
    }
}

impl TlsDir {
    /// For gRPC, where each side proves itself to the other.
    pub fn mutual(dir: &Path) -> anyhow::Result<Arc<Self>> {
        Self::open(dir, true)
    }

    /// For a webhook, whose callers show no certificate. It needs no `ca.crt`.
    pub fn serving(dir: &Path) -> anyhow::Result<Arc<Self>> {
        Self::open(dir, false)
    }

    fn open(dir: &Path, mutual: bool) -> anyhow::Result<Arc<Self>> {
        let latest = Look::new(Instant::now());
        let version = version(dir);
        let material = Material::load(dir, mutual)
            .with_context(|| format!("cannot use the TLS directory {}", dir.display()))?;
        latest.ended.cancel();
        let state = State { version, material: Arc::new(material), latest };
        Ok(Arc::new(Self { dir: dir.to_owned(), mutual, state: Mutex::new(state) }))
    }

    /// What was last read, at once. A change to the files shows in a later call.
    pub fn current(self: &Arc<Self>) -> Arc<Material> {
        self.look_if_due();
        self.state.lock().material.clone()
    }

    /// What the files hold now, unless they are broken or can't be read in time.
    pub async fn refreshed(self: &Arc<Self>) -> Arc<Material> {
        let look = self.look_if_due();
        let _ = timeout_at(look.awaited_since + PATIENCE, look.ended.cancelled()).await;
        self.state.lock().material.clone()
    }

    fn look_if_due(self: &Arc<Self>) -> Look {
        let mut state = self.state.lock();
        if let Some(look) = state.latest.next(Instant::now()) {
            if !state.latest.ended.is_cancelled() {
                let dir = self.dir.display();
                tracing::warn!(%dir, "reading the TLS directory hangs; keeping the last good files");
            }
            state.latest = look.clone();
            let this = self.clone();
            tokio::task::spawn_blocking(move || {
                this.reload_if_changed(look.began);
                look.ended.cancel();
            });
        }
        state.latest.clone()
    }

    /// Holds no lock while it reads.
    fn reload_if_changed(&self, began: Instant) {
        let version = version(&self.dir);
        if self.state.lock().version == version {
            return;
        }
        let loaded = Material::load(&self.dir, self.mutual);
        let mut state = self.state.lock();
        // A later look has taken over, and may have read newer files.
        if state.latest.began != began {
            return;
        }
        state.version = version;
        let dir = self.dir.display();
        match loaded {
            Ok(material) => {
                tracing::info!(%dir, "reloaded the TLS directory");
                state.material = Arc::new(material);
            }
            Err(error) => {
                let error = format!("{error:#}");
                tracing::warn!(%dir, error, "keeping the last good TLS files");
            }
        }
    }
}

fn version(dir: &Path) -> Version {
    FILES.map(|name| {
        let file = dir.join(name).metadata().ok()?;
        Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    })
}

pub fn provider() -> CryptoProvider {
    use aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519};
    // The default prefers P-384, which makes a handshake several times dearer.
    let kx_groups = vec![X25519, SECP256R1, SECP384R1];
    CryptoProvider { kx_groups, ..aws_lc_rs::default_provider() }
}

/// For calling our own programs. A server of rustls 0.23.49 that is offered P-384 at all insists on it,
/// whatever either side prefers, and spends a round trip to do so.
pub(crate) fn provider_without_p384() -> CryptoProvider {
    let mut provider = provider();
    provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
    provider
}

/// From 0 to 1, for jitter.
pub fn chance() -> f64 {
    let mut random = [0];
    let _ = provider().secure_random.fill(&mut random);
    f64::from(random[0]) / f64::from(u8::MAX)
}

/// What TLS had against a peer, as opposed to a failure of the connection under it.
pub(crate) fn error_in(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_hung_reads_costs_few_threads_and_one_wait() {
        let start = Instant::now();
        let mut latest = Look::new(start);
        let mut looks = 1;
        for second in 0..86_400 {
            if let Some(next) = latest.next(start + Duration::from_secs(second)) {
                latest = next;
                looks += 1;
            }
        }
        assert_eq!((looks, latest.awaited_since), (18, start));

        latest.ended.cancel();
        assert!(latest.next(latest.began).is_none());
        let recovered = latest.next(latest.began + FRESH_FOR).unwrap();
        assert_eq!(recovered.awaited_since, recovered.began);
    }
}
