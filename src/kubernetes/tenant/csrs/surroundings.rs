//! Reads who holds which name and address in a tenant.

use ipnet::IpNet;
use kube::{Client, api::ListParams};
use notafter_model::fleet::csr::holders::{ListedNode, Service, Surroundings};
use serde_json::Value;

use super::contents;
use crate::kubernetes::{
    management,
    tenant::{connection::Connection, pages},
};

/// Of each kind of object: far more than the names and addresses of the largest cluster.
const MAX_BYTES: usize = 16 << 20;
/// What a text costs besides its letters.
const OVERHEAD_BYTES: usize = 32;
const API_ENDPOINTS: &str =
    "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";

/// Fails unless all of it could be read.
pub async fn read(connection: &Connection) -> Result<Surroundings, String> {
    let client = &connection.client;
    let nodes = list(client, "/api/v1/nodes", node).await.map_err(failure_of("Nodes"))?;
    let services =
        list(client, "/api/v1/services", service).await.map_err(failure_of("Services"))?;
    let endpoints = pages::get::<Value>(client, API_ENDPOINTS).await;
    let endpoints =
        endpoints.map_err(failure_of("the API server's endpoints"))?.unwrap_or_default();
    let endpoints = items(&endpoints["endpoints"]).flat_map(|each| texts(&each["addresses"]));

    let served = connection.trust.served_leaf();
    let mut api_names = served
        .and_then(|certificate| contents::names_in_certificate(&certificate))
        .ok_or("the names in the API server's certificate can't be read")?;
    api_names.push(connection.host.clone());
    Ok(Surroundings {
        nodes: nodes.ok_or("its Nodes have too many addresses")?,
        services: services.ok_or("its Services have too many addresses")?,
        service_ranges: service_ranges(client).await?,
        api_endpoints: endpoints.collect(),
        api_names,
    })
}

fn failure_of(what: &str) -> impl Fn(kube::Error) -> String {
    move |error| format!("{what}: {}", management::describe_untrusted(&error))
}

/// Kubernetes has had these objects since 1.33.
async fn service_ranges(client: &Client) -> Result<Vec<IpNet>, String> {
    let ranges_in = |object: &Value, size: &mut usize| keep(&object["spec"]["cidrs"], size);
    let listed = match list(client, "/apis/networking.k8s.io/v1/servicecidrs", ranges_in).await {
        Err(error) if management::has_code(&error, 404) => return Ok(Vec::new()),
        listed => listed.map_err(failure_of("ServiceCIDRs"))?,
    };
    let ranges = listed.ok_or("it has too many ServiceCIDRs")?.into_iter().flatten();
    ranges.map(|range| range.parse().map_err(|_| "a ServiceCIDR is no range".into())).collect()
}

/// `None` if what `take` keeps, and adds to its second argument, is too much.
async fn list<T>(
    client: &Client,
    path: &str,
    take: impl Fn(&Value, &mut usize) -> T,
) -> kube::Result<Option<Vec<T>>> {
    let add = |(kept, size): &mut (Vec<T>, usize), object: Value| {
        if *size <= MAX_BYTES {
            *size += OVERHEAD_BYTES;
            kept.push(take(&object, size));
        }
    };
    // A Node lists its images, so it is large.
    let (kept, size) = pages::fold(client, path, ListParams::default().limit(100), add).await?;
    Ok((size <= MAX_BYTES).then_some(kept))
}

fn node(object: &Value, size: &mut usize) -> ListedNode {
    let addresses = items(&object["status"]["addresses"]);
    ListedNode {
        name: keep(&object["metadata"]["name"], size).concat(),
        addresses: addresses.flat_map(|each| keep(&each["address"], size)).collect(),
    }
}

fn service(object: &Value, size: &mut usize) -> Service {
    let spec = &object["spec"];
    let inner = [&spec["clusterIP"], &spec["clusterIPs"]];
    let ingress = items(&object["status"]["loadBalancer"]["ingress"]);
    let outer = ingress
        .flat_map(|each| [&each["ip"], &each["hostname"]])
        .chain([&spec["externalIPs"], &spec["loadBalancerIP"]]);
    // A headless Service has this in place of an address.
    let inner = inner.into_iter().flat_map(|field| keep(field, size)).filter(|each| each != "None");
    Service {
        cluster_addresses: inner.collect(),
        outer_addresses: outer.flat_map(|field| keep(field, size)).collect(),
        namespace: keep(&object["metadata"]["namespace"], size).concat(),
        name: keep(&object["metadata"]["name"], size).concat(),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Of a field that has one text, or a list of them.
fn texts(field: &Value) -> Vec<String> {
    items(field).chain([field]).filter_map(Value::as_str).map(String::from).collect()
}

fn keep(field: &Value, size: &mut usize) -> Vec<String> {
    let kept = texts(field);
    *size += kept.iter().map(|text| text.len() + OVERHEAD_BYTES).sum::<usize>();
    kept
}
