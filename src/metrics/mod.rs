//! `/metrics`: the fleet's series streamed from one snapshot, then the process's own.

pub mod change_latency;
mod families;
mod fleet;
mod gzip;
pub mod ledger_writes;
mod nodes;
mod output;
mod process;
mod routing;
mod summary;
mod windows;

#[cfg(test)]
mod agreement;

use std::{io, sync::Arc, time::Duration};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use metrics_exporter_prometheus::PrometheusHandle;
use notafter_actors::{tree::Tree, workqueue};
use notafter_model::fleet::Policy;
use notafter_transport::{clock, tls::TlsDir};
use tokio::{
    runtime::Handle,
    sync::{Semaphore, mpsc},
    time::timeout,
};

use self::gzip::Gzip;
pub use self::{families::install, fleet::Detail};

const MAX_SCRAPES: usize = 8;
/// Chunks between the renderer and the socket, which is all that a slow reader can hold.
const CHUNKS_IN_FLIGHT: usize = 4;
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// For the revision and for catching up with it, inside Prometheus's default of ten seconds.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Exporter {
    pub tree: Tree,
    pub tls: Arc<TlsDir>,
    pub policy: Policy,
    pub recorder: PrometheusHandle,
    pub scrapes: Arc<Semaphore>,
}

pub fn scrape_limit() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(MAX_SCRAPES))
}

impl Exporter {
    pub async fn scrape(&self, detail: Detail, headers: &HeaderMap) -> Response {
        let Ok(permit) = self.scrapes.clone().try_acquire_owned() else {
            let message = format!("{MAX_SCRAPES} scrapes are already under way; try again\n");
            return (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "1")], message)
                .into_response();
        };
        let collected = timeout(CATCH_UP_TIMEOUT, self.tree.is_up_to_date()).await == Ok(true);
        let tls = self.tls.refreshed().await;
        let Some(snapshot) = self.tree.registry().snapshot() else {
            return StatusCode::SERVICE_UNAVAILABLE.into_response();
        };
        let scrape = fleet::Scrape {
            snapshot,
            detail,
            policy: self.policy,
            identities: tls.expiries(),
            collected,
            now: clock::now(),
        };

        let (chunks, body) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let gzip = accepts_gzip(headers);
        let recorder = self.recorder.clone();
        let runtime = Handle::current();
        tokio::task::spawn_blocking(move || {
            let send = |chunk: Bytes| {
                let sent = runtime.block_on(chunks.send_timeout(Some(chunk), STALL_TIMEOUT));
                sent.map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe))
            };
            if render(&scrape, &recorder, gzip, send).is_ok() {
                let _ = runtime.block_on(chunks.send_timeout(None, STALL_TIMEOUT));
            }
            drop(permit);
        });
        let content_type = [
            (header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8"),
            (header::VARY, "accept-encoding"),
        ];
        (content_type, gzip.then_some([(header::CONTENT_ENCODING, "gzip")]), until_end_mark(body))
            .into_response()
    }
}

/// `None` is the end mark. Without it the body fails, so that part of a fleet never passes for all.
fn until_end_mark(chunks: mpsc::Receiver<Option<Bytes>>) -> Body {
    Body::from_stream(futures::stream::try_unfold(chunks, async |mut chunks| {
        match chunks.recv().await {
            Some(Some(chunk)) => Ok(Some((chunk, chunks))),
            Some(None) => Ok(None),
            None => Err(io::Error::other("the scrape was cut short")),
        }
    }))
}

fn render(
    scrape: &fleet::Scrape,
    recorder: &PrometheusHandle,
    gzip: bool,
    send: impl Fn(Bytes) -> io::Result<()>,
) -> io::Result<()> {
    let mut encoder = gzip.then(Gzip::new);
    let mut emit = |chunk: Bytes| match &mut encoder {
        None => send(chunk),
        Some(encoder) => send(encoder.pack(&chunk)?),
    };
    scrape.render(&mut emit)?;
    emit(of_process(recorder).into())?;
    encoder.map_or(Ok(()), |encoder| send(encoder.finish()?))
}

/// Every series that is not about the fleet.
pub fn of_process(recorder: &PrometheusHandle) -> String {
    workqueue::refresh();
    process::render() + &recorder.render()
}

fn accepts_gzip(headers: &HeaderMap) -> bool {
    let values = headers.get_all(header::ACCEPT_ENCODING).iter();
    let mut offers = values.flat_map(|value| value.to_str().unwrap_or_default().split(','));
    offers.any(|offer| {
        let (name, parameter) = offer.split_once(';').unwrap_or((offer, ""));
        let quality = parameter.trim().strip_prefix("q=").and_then(|number| number.parse().ok());
        name.trim().eq_ignore_ascii_case("gzip") && quality != Some(0.0)
    })
}
