//! `/metrics`: the fleet's series streamed from one snapshot, then the process's own.

mod families;
mod fleet;
mod nodes;
mod output;
mod process;

use std::{
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use http::{HeaderMap, StatusCode, header};
use metrics_exporter_prometheus::PrometheusHandle;
use notafter_actors::{model::Policy, time::Timestamp, tree::Tree, workqueue};
use tokio::{
    runtime::Handle,
    sync::{Semaphore, mpsc},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;

pub use self::families::install;
use crate::{pki::tls::TlsDir, store::Store};

const MAX_SCRAPES: usize = 8;
/// Chunks between the renderer and the socket, which is all that a slow reader can hold.
const CHUNKS_IN_FLIGHT: usize = 4;
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// For the revision and for catching up with it, inside Prometheus's default of ten seconds.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Exporter {
    pub tree: Tree,
    pub store: Arc<Store>,
    pub tls: Arc<TlsDir>,
    pub policy: Policy,
    pub recorder: PrometheusHandle,
    pub scrapes: Arc<Semaphore>,
}

pub fn scrape_limit() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(MAX_SCRAPES))
}

impl Exporter {
    pub async fn scrape(&self, headers: &HeaderMap) -> Response {
        let Ok(permit) = self.scrapes.clone().try_acquire_owned() else {
            let message = format!("{MAX_SCRAPES} scrapes are already under way; try again\n");
            return (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "1")], message)
                .into_response();
        };
        let catch_up = async {
            self.tree.catch_up(self.store.revision().await.ok()?).await;
            Some(())
        };
        let collected = timeout(CATCH_UP_TIMEOUT, catch_up).await.ok().flatten().is_some()
            && !self.tree.cannot_write();
        let Some(snapshot) = self.tree.registry().snapshot() else {
            return StatusCode::SERVICE_UNAVAILABLE.into_response();
        };
        let scrape = fleet::Scrape {
            snapshot,
            policy: self.policy,
            tls: self.tls.current(),
            collected,
            now: Timestamp::now(),
        };

        let (chunks, body) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let (gzip, recorder, runtime) =
            (accepts_gzip(headers), self.recorder.clone(), Handle::current());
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
        // Without its end mark the body fails, so that part of a fleet never passes for all of it.
        let body = futures::StreamExt::map(ReceiverStream::new(body), Ok);
        let body = futures::StreamExt::chain(
            body,
            futures::stream::iter([Err(io::Error::other("the scrape was cut short"))]),
        );
        let body = tokio_stream::StreamExt::map_while(body, Result::transpose);
        let content_type = [
            (header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8"),
            (header::VARY, "accept-encoding"),
        ];
        (
            content_type,
            gzip.then_some([(header::CONTENT_ENCODING, "gzip")]),
            Body::from_stream(body),
        )
            .into_response()
    }
}

fn render(
    scrape: &fleet::Scrape,
    recorder: &PrometheusHandle,
    gzip: bool,
    send: impl Fn(Bytes) -> io::Result<()>,
) -> io::Result<()> {
    let mut encoder = gzip.then(|| GzEncoder::new(Vec::new(), Compression::fast()));
    let mut emit = |chunk: Bytes| match &mut encoder {
        None => send(chunk),
        Some(encoder) => {
            encoder.write_all(&chunk)?;
            let ready = encoder.get_ref().len() >= output::CHUNK_BYTES / 4;
            if ready { send(std::mem::take(encoder.get_mut()).into()) } else { Ok(()) }
        }
    };
    scrape.render(&mut emit)?;
    workqueue::refresh();
    emit(process::render().into())?;
    emit(recorder.render().into())?;
    encoder.map_or(Ok(()), |encoder| send(encoder.finish()?.into()))
}

fn accepts_gzip(headers: &HeaderMap) -> bool {
    let offers = headers.get_all(header::ACCEPT_ENCODING).iter().filter_map(|it| it.to_str().ok());
    offers.flat_map(|it| it.split(',')).any(|offer| {
        let (name, quality) = offer.split_once(';').unwrap_or((offer, ""));
        name.trim().eq_ignore_ascii_case("gzip")
            && quality.trim().strip_prefix("q=").and_then(|it| it.parse().ok()) != Some(0.0)
    })
}
