//! Asks this node's control-plane components, and etcd's members, whether they are healthy.

use std::time::Duration;

use futures::future::join_all;
use notafter_actors::{renewal::Component, text};
use notafter_proto as pb;
use reqwest::{Certificate, Client, ClientBuilder, Identity, RequestBuilder};
use serde::{Deserialize, de::DeserializeOwned};

use crate::node::{manifest::Manifest, root::Root};

const TIMEOUT: Duration = Duration::from_secs(5);

fn client() -> ClientBuilder {
    Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT)
}

fn cause(error: reqwest::Error) -> String {
    text::error_chain(&error)
}

/// As the kubelet does, it verifies no certificate, and it sends no credential.
pub async fn component(manifest: &Manifest) -> Result<(), String> {
    let url = manifest.probe_url().ok_or("its manifest has no HTTP probe")?;
    let client = client().tls_danger_accept_invalid_certs(true).build().map_err(cause)?;
    client.get(url).send().await.and_then(|it| it.error_for_status()).map(drop).map_err(cause)
}

pub async fn control_plane(root: &Root) -> pb::ProbeControlPlaneResponse {
    let ask = async |which| {
        let Some(manifest) = Manifest::read(root, which)? else { return Ok(None) };
        component(&manifest).await?;
        if which == Component::Etcd {
            etcd_members(root, &manifest).await.map(Some)
        } else {
            Ok(None)
        }
    };
    let mut health = pb::ProbeControlPlaneResponse::default();
    for (which, answer) in
        Component::ALL.iter().zip(join_all(Component::ALL.iter().map(|it| ask(*it))).await)
    {
        match answer {
            Ok(members) => health.etcd = health.etcd.or(members),
            Err(why) => drop(health.failing.insert(which.to_string(), why)),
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
    request
        .send()
        .await
        .and_then(|it| it.error_for_status())
        .map_err(cause)?
        .json()
        .await
        .map_err(cause)
}

pub async fn etcd_members(root: &Root, manifest: &Manifest) -> Result<pb::EtcdMembers, String> {
    let read = |name| {
        let path = format!("/etc/kubernetes/pki/etcd/{name}");
        root.read(&path).map_err(|reason| format!("{path}: {}", reason.explanation()))
    };
    let own = [read("healthcheck-client.crt")?, read("healthcheck-client.key")?].join(&b'\n');
    let own = Identity::from_pem(&own)
        .map_err(|_| "etcd's healthcheck client certificate can't be used")?;
    let authorities = Certificate::from_pem_bundle(&read("ca.crt")?).map_err(cause)?;
    let client = client().tls_certs_only(authorities).identity(own).build().map_err(cause)?;

    let urls = manifest.flag("--advertise-client-urls").ok_or("its manifest has no client URL")?;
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
    let healthy = answers.await.into_iter().flatten().filter(|it| it.health == "true").count();
    Ok(pb::EtcdMembers {
        voters: voters.len() as u32,
        healthy_voters: healthy as u32,
        learners: learners.len() as u32,
    })
}
