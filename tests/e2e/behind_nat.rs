//! Agents that dial out, and relays, in a network that the controller can't reach.

use std::{
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    thread,
};

use notafter_testbed::{
    chart::render,
    controller::{Bed, Controller},
    free_port, items,
    kubernetes::{ADMIN_TOKEN, Kubernetes},
    monitoring::Prometheus,
    one_way::OneWayNetwork,
    process::{Process, Run, command, notafter_agent},
    proxy::Proxy,
    read,
    tree::{TEN_DAYS, Tree, YEAR},
    wait_eq, wait_until, write,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{renewal::kubeadm_wrapper, replicas::owned};

const LINKED: &str = "linked to the controller";

struct Site<'a> {
    bed: &'a Bed,
    tree: Tree,
    network: OneWayNetwork,
}

impl<'a> Site<'a> {
    /// Registers the cluster `edge`.
    fn new(bed: &'a Bed, controller: &Controller, ways_out: &[&str]) -> Self {
        controller.cli("cluster add edge --csr off").ok();
        write(bed.at("token"), controller.cli("token create edge --control-plane").ok());
        Self { bed, tree: Tree::new(YEAR), network: OneWayNetwork::new(ways_out) }
    }

    fn agent(&self, name: &str, join: &str, flags: &str) -> Command {
        let (token, state, root) = (self.bed.at("token"), self.bed.at(name), self.tree.root());
        let mut agent = notafter_agent();
        agent.words(&format!("--join {join} --token-file {token} --state-dir {state}"));
        agent.words(&format!("--node-name {name} --root {root} {flags}"));
        self.network.enter(&agent)
    }

    fn linked(&self, name: &str, join: &str, flags: &str) -> Process {
        let agent = self.agent(name, join, &format!("--dial-out {flags}")).background();
        agent.wait_for_log(LINKED);
        agent
    }

    /// Gives its address inside too.
    fn hand_issued(&self, cluster: &str) -> (Process, String) {
        let address = format!("127.0.0.1:{}", free_port());
        let identity = self.bed.issue(&format!("agent --cluster {cluster}"));
        let mut agent = notafter_agent();
        agent.args(["--listen", &address, "--tls-dir", &identity, "--root", &self.tree.root()]);
        let agent = self.network.enter(&agent).background();
        agent.wait_for_log("listening");
        (agent, address)
    }
}

fn port_of(address: &str) -> u16 {
    address.rsplit(':').next().unwrap().parse().unwrap()
}

fn failure(controller: &Controller, node: &str) -> Value {
    controller.node(&format!("edge/{node}"))["failure"]["kind"].take()
}

/// With no one asking for an inspection.
fn wait_until_seen(controller: &Controller, node: &str) {
    wait_until(node, || {
        let shown = controller.node(&format!("edge/{node}"));
        shown["attemptedAt"].is_string() && shown["failure"].is_null()
    });
}

#[test]
fn an_agent_that_listens_on_no_port_is_inspected_wherever_its_link_lands() {
    let bed = Bed::new();
    let mut owner = bed.controller("");
    let other_api = format!("127.0.0.1:{}", free_port());
    let site = Site::new(&bed, &owner, &[&owner.api, &other_api]);
    let doors = site.network.listening_ports();
    let near = site.linked("near", &owner.api, "");
    wait_until_seen(&owner, "near");
    assert_eq!(site.network.listening_ports(), doors);

    let other = bed.controller("");
    let balancer = Proxy::listening_on(port_of(&other_api), &[port_of(&other.api)]);
    let far = site.linked("far", &other_api, "");
    assert_eq!(owned(&owner), ["edge"]);
    wait_until_seen(&owner, "far");
    other.cli("renew edge --force").exits(2).says("--allow-renewal");

    owner.restart();
    wait_eq(|| near.log().matches(LINKED).count(), 2);
    other.cli("inspect edge").ok();

    // Neither end is told, as when a firewall forgets the connection.
    balancer.swallow(true);
    balancer.swallow(false);
    wait_eq(|| far.log().matches(LINKED).count(), 2);
    other.cli("inspect edge").ok();

    owner.cli("node revoke edge/far --yes").ok();
    far.wait_for_log("not that of an enrolled node");
    owner.cli("inspect edge/far").exits(1).says("revoked");
}

#[test]
fn a_node_links_again_after_a_take_over_and_is_renewed_through_that_link() {
    let bed = Bed::new();
    let mut owner = bed.controller("");
    let front = format!("127.0.0.1:{}", free_port());
    let site = Site { tree: Tree::new(TEN_DAYS), ..Site::new(&bed, &owner, &[&front]) };
    let heir = bed.controller("");
    let _balancer =
        Proxy::listening_on(port_of(&front), &[port_of(&owner.api), port_of(&heir.api)]);
    // kubeadm's default configuration needs a default route, which this network lacks.
    let kubeadm = kubeadm_wrapper(&site.tree, "$kubeadm --config /kubeadm.yaml");
    let agent = site.linked("cp-1", &front, &format!("--allow-renewal --kubeadm {kubeadm}"));
    wait_until_seen(&owner, "cp-1");
    assert_eq!(owned(&owner), ["edge"]);

    owner.kill();
    wait_eq(|| agent.log().matches(LINKED).count(), 2);
    let before = site.tree.dates();
    heir.cli("renew edge").exits(0).says("succeeded: renewed");
    assert_ne!(site.tree.dates()["apiserver"], before["apiserver"]);
}

#[test]
fn an_agent_dials_out_through_https_proxy() {
    let bed = Bed::new();
    let controller = bed.controller("");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = listener.local_addr().unwrap().to_string();
    let api = controller.api.clone();
    thread::spawn(move || listener.incoming().flatten().for_each(|client| tunnel(client, &api)));
    let site = Site::new(&bed, &controller, &[&proxy]);

    let through = |url: &str| {
        site.agent("cp-1", &controller.api, "--dial-out").env("HTTPS_PROXY", url).background()
    };
    let refused = through(&format!("http://me:mistaken@{proxy}"));
    refused.wait_for_log("the proxy 127.0.0.1");
    assert!(!refused.log().contains("mistaken"));
    drop(refused);
    let _agent = through(&format!("http://me:secret@{proxy}"));
    wait_until("the node", || controller.cli("inspect edge/cp-1").code == 0);
}

/// One connection to an HTTP proxy that leads only to `target`, for `me:secret`.
fn tunnel(mut client: TcpStream, target: &str) {
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let is_allowed = head.iter().any(|line| line.ends_with("Basic bWU6c2VjcmV0"))
        && head[0].starts_with(&format!("CONNECT {target} "));
    if !is_allowed {
        return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").unwrap();
    }
    let server = TcpStream::connect(target).unwrap();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    let copies = (client.try_clone().unwrap(), server.try_clone().unwrap());
    for (mut from, mut to) in [copies, (server, client)] {
        thread::spawn(move || std::io::copy(&mut from, &mut to));
    }
}

#[test]
fn a_relay_carries_calls_to_its_clusters_agents_and_api_server_and_to_nothing_else() {
    let (bed, tenant) = (Bed::new(), Kubernetes::start());
    let controller = bed.controller(&format!("tenants.kubeconfigDir={}", bed.at("tenants")));
    let api_server = tenant.url.trim_start_matches("https://");
    let site = Site::new(&bed, &controller, &[&controller.api, api_server]);
    let (_worker, worker_address) = site.hand_issued("edge");
    controller.add("edge/worker", &worker_address);
    assert_eq!(failure(&controller, "worker"), "unreachable");

    let kubelet_conf = site.tree.at("/etc/kubernetes/kubelet.conf");
    let moved = |line: &str| match line.split_once("server: ") {
        Some((indent, _)) => format!("{indent}server: {}\n", tenant.url),
        None => format!("{line}\n"),
    };
    write(&kubelet_conf, read(&kubelet_conf).lines().map(moved).collect::<String>());
    let _relay = site.linked("relay", &controller.api, "--relay");
    wait_until_seen(&controller, "worker");
    let listen = format!("--listen 127.0.0.1:{}", free_port());
    let enrolled = site.agent("enrolled", &controller.api, &listen).background();
    enrolled.wait_for_log("enrolled");
    wait_until_seen(&controller, "enrolled");
    assert!(!enrolled.log().contains("WARN"), "{}", enrolled.log());

    // Nothing listens at the address in the controller's own kubeconfig.
    let mut kubeconfig = tenant.kubeconfig(ADMIN_TOKEN);
    kubeconfig["clusters"][0]["cluster"]["server"] =
        format!("https://127.0.0.1:{}", free_port()).into();
    write(bed.at("tenants/edge.conf"), kubeconfig.to_string());
    tenant.csr("refused", Some("Denied"), json!({}));
    controller.cli("cluster set edge --csr on").ok();
    controller.wait_metric("serving_csr_count edge denied", 1.0);

    let (_neighbour, neighbour_address) = site.hand_issued("another-cluster");
    let web_address = format!("127.0.0.1:{}", free_port());
    let identity = bed.issue("operator --name web");
    let mut web = command("openssl");
    web.words(&format!("s_server -www -accept {web_address} -cert {identity}/tls.crt"));
    let web = site.network.enter(web.args(["-key", &format!("{identity}/tls.key")])).background();
    web.wait_for_log("ACCEPT");
    let closed = format!("127.0.0.1:{}", free_port());
    for (name, address) in
        [("neighbour", neighbour_address), ("web", web_address), ("closed", closed)]
    {
        let shown = controller.add(&format!("edge/{name}"), &address);
        let refusal = format!("{address}, through a relay: no agent of this cluster answers there");
        assert_eq!(shown["failure"]["detail"], refusal);
    }
}

#[test]
fn another_relay_takes_over_and_the_loss_of_all_is_one_alert() {
    let bed = Bed::new();
    let controller = bed.controller("");
    let site = Site::new(&bed, &controller, &[&controller.api]);
    let [mut first, mut second] =
        ["first", "second"].map(|name| site.linked(name, &controller.api, "--relay"));
    let (_worker, address) = site.hand_issued("edge");
    for name in ["a", "b", "c"] {
        controller.add(&format!("edge/{name}"), &address);
    }
    wait_until("every node", || controller.cli("inspect edge").code == 0);

    first.stop(Signal::KILL);
    for name in ["a", "b", "c"] {
        controller.cli(&format!("inspect edge/{name}")).ok();
    }
    second.stop(Signal::KILL);
    controller.cli("inspect edge").exits(1).says("relays");
    let prometheus = Prometheus::start(&controller.web, "1s", None);
    let alerts = || {
        let all = prometheus.query(r#"ALERTS{severity!="none"}"#);
        all.iter().map(|alert| alert["metric"]["alertname"].clone()).collect::<Vec<_>>()
    };
    wait_eq(alerts, ["NVKEClusterRelaysDown"]);

    let _back = site.linked("second", &controller.api, "--relay");
    wait_until_seen(&controller, "c");
    wait_eq(|| failure(&controller, "first"), "not_linked");
    assert_eq!(controller.metric("cluster_relays_down edge"), None);
}

#[test]
fn the_chart_runs_relays_on_the_labelled_nodes_and_listening_agents_on_the_rest() {
    let pods = |reach: &str| {
        let join = json!({"address": "notafter.example.com:15004", "reach": reach});
        let mut objects = render("agent", &json!({"join": join}));
        objects.retain(|object| object["kind"] == "DaemonSet");
        let summary = |object: &Value| {
            let pod = &object["spec"]["template"]["spec"];
            let container = &pod["containers"][0];
            let mut flags: Vec<_> =
                items(&container["args"]).iter().flat_map(Value::as_str).collect();
            flags.retain(|flag| ["--dial-out", "--relay", "--listen=[::]:15005"].contains(flag));
            let terms =
                &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
            let by_label = &terms["nodeSelectorTerms"][0]["matchExpressions"][1]["operator"];
            json!([flags, by_label, container["readinessProbe"].is_object()])
        };
        objects.iter().map(summary).collect::<Value>()
    };
    assert_eq!(pods("listen"), json!([[["--listen=[::]:15005"], null, true]]));
    assert_eq!(pods("dial-out"), json!([[["--dial-out"], null, false]]));
    let relays = json!([["--dial-out", "--relay"], "Exists", false]);
    assert_eq!(pods("relay"), json!([[["--listen=[::]:15005"], "DoesNotExist", true], relays]));
}

#[test]
fn relays_that_died_while_the_controller_was_down_show_with_no_one_asking() {
    let bed = Bed::new();
    let mut controller = bed.controller("");
    let site = Site::new(&bed, &controller, &[&controller.api]);
    let relays = ["first", "second"].map(|name| site.linked(name, &controller.api, "--relay"));
    wait_until("both nodes", || controller.cli("inspect edge").code == 0);

    controller.kill();
    drop(relays);
    controller.restart();
    controller.wait_metric("cluster_relays_down edge", 1.0);
}

#[test]
fn a_token_that_is_given_for_its_file_is_not_shown() {
    let mut agent = notafter_agent();
    agent.words("--join 127.0.0.1:1 --node-name a --token-file notafter1.id.hidden.pin");
    assert!(!agent.run().exits(2).says("not the token").stderr.contains("hidden"));
}
