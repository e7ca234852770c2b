//! Reaching a controller.

use std::{error::Error, iter, path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use clap::Args;
use notafter_model::{
    credentials::{Failure, FailureKind},
    fleet::names::{ClusterName, NodeName},
    text,
    time::{self, DAY, HOUR, MINUTE, Timestamp},
};
use notafter_proto::{self as pb, fleet_client::FleetClient};
use notafter_transport::{channel::Channel, clock, identity::IdentityRole, tls::TlsDir};
use tonic::{Status, Streaming};
use tower::timeout::{Timeout, error::Elapsed};

use super::output;
use crate::config;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For an answer, or the next part of one. Pings show only that the controller is alive. The slowest
/// are those that wait their turn, behind a hand-over or a fleet's worth of inspections.
const ANSWER_TIMEOUT: Duration = MINUTE.saturating_mul(15);
/// For a call that goes through a whole fleet, ledger or control plane before it answers.
const LONG_WORK_TIMEOUT: Duration = HOUR;
const IDENTITY_WARNING: Duration = DAY.saturating_mul(14);
const NO_ANSWER: &str = "the controller is running but gave no answer in time, so the outcome is \
    unknown; see its log and `notafter status`";
/// Enough for the heads of the largest fleet's ledger.
const MAX_REPLY_BYTES: usize = 64 << 20;

pub type Client = FleetClient<Timeout<Channel>>;

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The controller, for commands that talk to one
    #[arg(long, global = true, env = "NOTAFTER_SERVER", value_name = "HOST:PORT", default_value = config::DEFAULT_API_ADDRESS)]
    pub server: String,
    /// A directory with ca.crt, tls.crt and tls.key [default: the operator's identity of a controller
    /// started here with no configuration]
    #[arg(long, global = true, env = "NOTAFTER_TLS_DIR", value_name = "DIR")]
    pub tls_dir: Option<PathBuf>,
}

impl Connection {
    pub async fn open(&self) -> anyhow::Result<Client> {
        self.open_with(ANSWER_TIMEOUT).await
    }

    pub async fn open_for_long_work(&self) -> anyhow::Result<Client> {
        self.open_with(LONG_WORK_TIMEOUT).await
    }

    /// With no word on standard error.
    pub async fn open_quietly(&self) -> anyhow::Result<Client> {
        self.connect(self.identity()?, ANSWER_TIMEOUT).await
    }

    async fn open_with(&self, call_timeout: Duration) -> anyhow::Result<Client> {
        let tls = self.identity()?;
        if let Some(warning) = expiry_warning(tls.current().identity.expiry, clock::now()) {
            output::note(warning);
        }
        self.connect(tls, call_timeout).await
    }

    fn identity(&self) -> anyhow::Result<Arc<TlsDir>> {
        Ok(match &self.tls_dir {
            Some(dir) => TlsDir::mutual(dir)?,
            None => TlsDir::mutual(&config::default_data_dir()?.join("pki/operator")).ok().context(
                "no controller has been started here: run `notafter controller`, or give --server and --tls-dir",
            )?,
        })
    }

    async fn connect(&self, tls: Arc<TlsDir>, call_timeout: Duration) -> anyhow::Result<Client> {
        let has_port = self.server.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
        let server = if has_port { self.server.clone() } else { format!("{}:15004", self.server) };
        let address = server.parse().context("--server")?;
        let connecting = tokio::time::timeout(
            CONNECT_TIMEOUT,
            Channel::connect(&tls, &address, &IdentityRole::Controller),
        );
        let connected = connecting.await.map_err(|_| {
            anyhow!("the controller at {address} did not answer; check its log and /readyz")
        })?;
        let channel = connected.map_err(Failure::from).map_err(|failure| {
            let advice = match failure.kind {
                FailureKind::Identity => "check that --tls-dir is from its CA",
                _ => "start it with `notafter controller`, or give --server",
            };
            anyhow!("cannot reach the controller at {}; {advice}", failure.detail())
        })?;
        Ok(Client::new(Timeout::new(channel, call_timeout))
            .max_decoding_message_size(MAX_REPLY_BYTES))
    }
}

/// The controller sees a person's identity only while they use it, so no alert can say this.
fn expiry_warning(expiry: Timestamp, now: Timestamp) -> Option<String> {
    let verb = if expiry > now { "expires" } else { "expired" };
    (now > expiry - IDENTITY_WARNING).then(|| {
        let when = time::relative(expiry, now);
        format!("notafter: warning: your identity {verb} {when}; get a new one with `notafter pki issue`")
    })
}

/// The next message of a streamed reply, or `None` at its end.
pub async fn next_page<T>(pages: &mut Streaming<T>) -> anyhow::Result<Option<T>> {
    let page = tokio::time::timeout(ANSWER_TIMEOUT, pages.message()).await;
    Ok(page.map_err(|_| anyhow!(NO_ANSWER))??)
}

pub fn explain(status: &Status) -> String {
    let mut causes = iter::successors(status.source(), |&cause| cause.source());
    match status.source() {
        None => status.message().to_owned(),
        Some(_) if causes.any(|cause| cause.is::<Elapsed>()) => NO_ANSWER.to_owned(),
        Some(cause) => format!(
            "lost the connection to the controller ({}), so the outcome of any edit is unknown; check that it runs, and that --tls-dir \
             holds an operator's or viewer's identity that has not expired",
            text::error_chain(cause)
        ),
    }
}

/// `CLUSTER/NODE`.
#[derive(Clone)]
pub struct NodeRef(pub ClusterName, pub NodeName);

impl FromStr for NodeRef {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (cluster, node) = text.split_once('/').context("write it as CLUSTER/NODE")?;
        Ok(Self(cluster.parse()?, node.parse()?))
    }
}

impl NodeRef {
    pub fn encode(&self) -> pb::NodeRef {
        pb::NodeRef { cluster: self.0.to_string(), name: self.1.to_string() }
    }
}

/// The empty string stands for all.
pub fn or_all(name: Option<impl ToString>) -> String {
    name.map(|name| name.to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, future};

    use futures::stream;
    use http_body_util::StreamBody;
    use hyper::body::Frame;
    use tonic::body::Body;

    use super::*;

    type Answer = Result<http::Response<Body>, Infallible>;

    #[tokio::test(start_paused = true)]
    async fn a_call_that_is_never_answered_ends() {
        let silent = tower::service_fn(|_: http::Request<Body>| future::pending::<Answer>());
        let mut client = FleetClient::new(Timeout::new(silent, ANSWER_TIMEOUT));
        let status = client.get_node(pb::NodeRef::default()).await.unwrap_err();
        assert_eq!(explain(&status), NO_ANSWER);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_that_goes_quiet_ends() {
        let quiet = tower::service_fn(|_: http::Request<Body>| {
            let frames = stream::pending::<Result<Frame<bytes::Bytes>, Infallible>>();
            future::ready(Answer::Ok(http::Response::new(Body::new(StreamBody::new(frames)))))
        });
        let reply = FleetClient::new(quiet).inspect(pb::InspectRequest::default()).await;
        let error = next_page(&mut reply.unwrap().into_inner()).await.unwrap_err();
        assert_eq!(error.to_string(), NO_ANSWER);
    }
}
