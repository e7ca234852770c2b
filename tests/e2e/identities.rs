//! Who may call whom.

mod issuing;

use std::fs;

use notafter_testbed::{
    controller::{Agent, Bed},
    process::{Ran, Run, command, notafter},
    read,
    tree::{Tree, YEAR},
    write,
};

fn grpcurl(tls_dir: &str, name: &str, words: &str) -> Ran {
    let tls = format!(
        "-cacert {tls_dir}/ca.crt -cert {tls_dir}/tls.crt -key {tls_dir}/tls.key -authority {name}.notafter.internal"
    );
    command("grpcurl").words(&tls).words(words).run()
}

#[test]
fn an_agent_answers_only_the_controller_and_only_for_its_own_node() {
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let agent = bed.agent("prod", &tree, "--node-name cp-1");
    let call = |tls_dir: &str, node: &str, method: &str| {
        grpcurl(
            tls_dir,
            "prod.agent",
            &format!(
                "-d {{\"nodeName\":\"{node}\"}} {} notafter.v1.NodeAgent/{method}",
                agent.address
            ),
        )
    };
    let controller = bed.at("pki/controller");
    grpcurl(&controller, "prod.agent", &format!("{} grpc.health.v1.Health/Check", agent.address))
        .exits(0)
        .says("SERVING");
    call(&controller, "cp-1", "ExportAdminKubeconfig").says("without --allow-kubeconfig-export");
    call(&controller, "cp-1", "ProbeControlPlane").says("without --allow-renewal");
    call(&controller, "cp-2", "InspectKubernetesCertificates").says("this agent answers for cp-1");
    for person in ["operator", "viewer"] {
        call(&bed.issue(person), "cp-1", "InspectKubernetesCertificates")
            .exits(1)
            .says("answers only the controller");
    }
    assert_ne!(
        call(&bed.issue("agent --cluster prod"), "cp-1", "InspectKubernetesCertificates").code,
        0
    );
}

#[test]
fn the_controller_believes_only_the_clusters_own_agents() {
    let (bed, stranger, tree) = (Bed::new(), Bed::new(), Tree::new(YEAR));
    let controller = bed.controller("");
    let distrustful = bed.issue("agent --cluster prod");
    fs::copy(stranger.at("pki/ca.crt"), format!("{distrustful}/ca.crt")).unwrap();
    for (node, agent, kind) in [
        ("other-cluster", bed.agent("staging", &tree, ""), "identity"),
        ("other-ca", stranger.agent("prod", &tree, ""), "identity"),
        ("refuses-us", Agent::start(notafter(), &distrustful, &tree, ""), "identity"),
        ("reused-address", bed.agent("prod", &tree, "--node-name new-tenant"), "wrong_node"),
    ] {
        let node = controller.add(&format!("prod/{node}"), &agent.address);
        assert_eq!(
            (&node["failure"]["kind"], &node["health"]),
            (&kind.into(), &"unknown".into()),
            "{node}"
        );
    }
}

#[test]
fn a_viewer_reads_an_operator_writes_and_no_one_else_gets_in() {
    let bed = Bed::new();
    let controller = bed.controller("");
    let call =
        |tls_dir: &str, words: &str| controller.client(words).args(["--tls-dir", tls_dir]).run();
    let viewer = bed.issue("viewer");
    call(&bed.issue("operator --name night-shift"), "cluster add prod").ok();
    for reading in ["cluster list", "node list", "maintenance show prod", "audit verify"] {
        call(&viewer, reading).ok();
    }
    call(&viewer, "audit list").says("operator:night-shift");
    for writing in [
        "cluster remove prod",
        "inspect prod",
        "renew prod",
        "rotation report prod --state failed",
        "audit record -f -",
    ] {
        call(&viewer, writing).exits(2).says("needs an operator's identity");
    }
    call(&bed.at("pki/controller"), "cluster list").exits(2).says("needs a viewer's");
    call(&bed.issue("agent --cluster prod"), "cluster list").exits(2).says("--tls-dir");
    grpcurl(&viewer, "controller", &format!("{} list", controller.api)).says("notafter.v1.Fleet");
}

#[test]
fn our_ca_rolls_over_with_no_failed_inspection() {
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let dirs = [
        bed.issue("agent --cluster prod --days 5"),
        bed.at("pki/controller"),
        bed.at("pki/operator"),
    ];
    let (agent, controller) = (Agent::start(notafter(), &dirs[0], &tree, ""), bed.controller(""));
    controller.add("prod/cp-1", &agent.address);
    controller.cli("status").exits(1).says("the agent's identity expires in");
    let replace = |dir: &str, file: &str, content: &str| {
        write(format!("{dir}/{file}"), content);
        controller.cli("inspect prod").exits(0);
    };

    let next = bed.at("next");
    notafter().args(["pki", "init", "--days", "5000", "--dir", &next]).run().ok();
    notafter().args(["pki", "init", "--dir", &next]).run().exits(2).says("never overwritten");
    let (old_ca, new_ca) = (read(bed.at("pki/ca.crt")), read(format!("{next}/ca.crt")));
    let old_expiry = controller.metric("identity_not_after_timestamp_seconds ca");
    dirs.iter().for_each(|dir| replace(dir, "ca.crt", &format!("{old_ca}{new_ca}")));
    // Between the two, the key does not fit the certificate.
    ["tls.key", "tls.crt"]
        .iter()
        .for_each(|file| replace(&dirs[1], file, &read(format!("{next}/controller/{file}"))));
    let holders = ["agent --cluster prod", "controller", "operator --name admin"];
    for (dir, holder) in dirs.iter().zip(holders) {
        notafter().words(&format!("pki issue {holder} --dir {next} --out {dir}")).run().ok();
        assert_eq!(read(format!("{dir}/ca.crt")), format!("{old_ca}{new_ca}"));
        controller.cli("inspect prod").exits(0);
    }
    dirs.iter().for_each(|dir| replace(dir, "ca.crt", &new_ca));
    controller.cli("status").exits(0);
    assert!(controller.metric("identity_not_after_timestamp_seconds ca") > old_expiry);
}
