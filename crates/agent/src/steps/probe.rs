//! Asks this node's control-plane components, and etcd's members, whether they are healthy.

use std::time::Duration;

use futures::future::join_all;
use notafter_model::{operations::Component, text};
use notafter_proto as pb;
use reqwest::{Certificate, Client, ClientBuilder, Identity, RequestBuilder, Response};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{net::TcpStream, time::timeout};

use super::pod::{Probe, StaticPod};
use crate::host::{processes, root::Root};

const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn client() -> ClientBuilder {
    Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT)
}

fn cause(error: reqwest::Error) -> String {
    text::error_chain(&error)
}

pub fn processes(root: &Root, component: Component, pod: &StaticPod) -> Vec<processes::Identity> {
    let own = pod.flag(processes::telling_flag(component));
    let running = processes::list(root).unwrap_or_default();
    let matching = running.iter().filter(|process| process.is(component, own));
    matching.map(|process| process.identity).collect()
}

/// As the kubelet does, it verifies no certificate, and it sends no credential.
pub async fn component(root: &Root, component: Component, pod: &StaticPod) -> Result<(), String> {
    match pod.probe() {
        Probe::Http(url) => {
            let client = client().tls_danger_accept_invalid_certs(true).build().map_err(cause)?;
            client.get(url).send().await.and_then(Response::error_for_status).map_err(cause)?;
        }
        Probe::Tcp(address) => {
            let connected = timeout(TIMEOUT, TcpStream::connect(&address)).await;
            let connected = connected.map_err(|_| format!("{address} did not answer"))?;
            connected.map_err(|error| format!("{address}: {error}"))?;
        }
        Probe::None if processes(root, component, pod).is_empty() => {
            return Err("it is not running".into());
        }
        Probe::None => {}
    }
    Ok(())
}

pub async fn control_plane(root: &Root) -> pb::ProbeControlPlaneResponse {
    let ask = async |which: &Component| {
        let Some(pod) = StaticPod::of(root, *which)? else { return Ok(None) };
        component(root, *which, &pod).await?;
        match which {
            Component::Etcd => etcd_members(root, &pod).await.map(Some),
            _ => Ok(None),
        }
    };
    let answers = join_all(Component::STATIC_PODS.iter().map(ask)).await;
    let mut health = pb::ProbeControlPlaneResponse::default();
    for (which, answer) in Component::STATIC_PODS.iter().zip(answers) {
        if let Ok(Some(pod)) = StaticPod::of(root, *which)
            && pod.name == which.as_str()
            && pod.namespace == "kube-system"
        {
            health.static_pods.push(pod.name);
        }
        match answer {
            Ok(members) => health.etcd = health.etcd.or(members),
            Err(why) => {
                health.failing.insert(which.to_string(), why);
            }
        }
    }
    health
}

#[derive(Deserialize)]
struct MemberList {
    members: Vec<Member>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Member {
    #[serde(rename = "clientURLs")]
    client_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    is_learner: bool,
}

#[derive(Deserialize)]
struct MemberHealth {
    health: String,
}

async fn fetch<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, String> {
    let reply = request.send().await.and_then(Response::error_for_status).map_err(cause)?;
    reply.json().await.map_err(cause)
}

pub async fn etcd_members(root: &Root, pod: &StaticPod) -> Result<pb::EtcdMembers, String> {
    let beside_its_ca = pod.flag("--trusted-ca-file").and_then(|ca| ca.strip_suffix("/ca.crt"));
    let folder = beside_its_ca.unwrap_or("/etc/kubernetes/pki/etcd");
    let read = |name| {
        let path = format!("{folder}/{name}");
        root.read(&path).map_err(|reason| format!("{path}: {}", reason.explanation()))
    };
    let own = [read("healthcheck-client.crt")?, read("healthcheck-client.key")?].join(&b'\n');
    let own = Identity::from_pem(&own)
        .map_err(|_| "etcd's healthcheck client certificate can't be used")?;
    let authorities = Certificate::from_pem_bundle(&read("ca.crt")?).map_err(cause)?;
    let client = client().tls_certs_only(authorities).identity(own).build().map_err(cause)?;

    let urls = pod.flag("--advertise-client-urls").ok_or("its manifest has no client URL")?;
    let url = urls.split(',').next().unwrap_or(urls);
    let list: MemberList =
        fetch(client.post(format!("{url}/v3/cluster/member/list")).body("{}")).await?;
    let (learners, voters): (Vec<_>, Vec<_>) =
        list.members.iter().partition(|member| member.is_learner);
    let answers = join_all(
        voters
            .iter()
            .filter_map(|member| member.client_urls.first())
            .map(|url| fetch::<MemberHealth>(client.get(format!("{url}/health")))),
    );
    let answers = answers.await;
    let healthy = answers.iter().flatten().filter(|answer| answer.health == "true").count();
    Ok(pb::EtcdMembers {
        voters: voters.len() as u32,
        healthy_voters: healthy as u32,
        learners: learners.len() as u32,
    })
}
