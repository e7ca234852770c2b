//! A renewal of several nodes, watched on both replicas.

use notafter_testbed::{
    controller::Bed,
    kubelet::{self, COMPONENTS, Kubelet, Ports},
    process::{Run, command},
    tree::{TEN_DAYS, Tree},
    wait_until, write,
};

use super::{browser::Browser, wait_for_tallies};
use crate::renewal::agent;

#[test]
fn each_step_of_a_renewal_and_the_restart_that_it_owes_are_shown_as_they_happen() {
    let (bed, members) = (Bed::new(), [(); 3].map(|()| Ports::free()));
    let trees = [(); 3].map(|()| Tree::new(TEN_DAYS));
    for (index, tree) in trees.iter().enumerate() {
        // Only a scheduler or a controller manager can be seen to be owed a restart.
        let components = if index == 1 { &COMPONENTS[..] } else { &["etcd"] };
        kubelet::write_manifests(tree, &members, index, components);
    }
    let kubelets = trees.each_ref().map(Kubelet::start);
    let mut kubectl = command("kubectl");
    kubectl.args(["--kubeconfig", &trees[1].at("/etc/kubernetes/super-admin.conf")]);
    kubectl.words("get --raw /readyz");
    wait_until("the API server", || kubectl.run().code == 0);
    let held_back = "until [ -e go ]; do sleep 0.05; done; $kubeadm";
    let agents = trees.each_ref().map(|tree| agent(&bed, tree, held_back));
    let replicas = bed.replicas(2);
    for (index, agent) in agents.iter().enumerate() {
        replicas[0].add(&format!("prod/cp-{index}"), &agent.address);
    }
    wait_for_tallies(&bed);
    let mut browser = Browser::start();
    for path in ["/", "/clusters/prod/nodes/cp-1"] {
        browser.open(&replicas[1], path);
        browser.shows("#problems", &["Next: notafter renew prod --force"]);
    }

    // The first node's step ends, and the second's waits for its restarts.
    kubelets[1].allow(0);
    write(trees[0].at("/go"), "");
    write(trees[1].at("/go"), "");
    let mut renew = replicas[0].client("renew prod").background();
    browser.open(&replicas[0], "/");
    browser.comes_to_show("#under-way", "1 of 3 steps done");
    wait_until("a restart to be owed", || {
        replicas[0].cli("inspect prod/cp-1");
        replicas[0].cli("status").stdout.contains("still runs on the old certificate")
    });
    for replica in &replicas {
        browser.open(replica, "/clusters/prod");
        let progress = browser.texts("#operations td:last-child .badge");
        assert_eq!(progress, ["✔ done", "▶ under way", "– waiting"]);
        browser.shows("#problems", &["prod / cp-1", "still runs on the old certificate"]);
        browser.shows("#problems", &["Next: wait, since work is under way"]);
        assert!(!browser.text("#problems").contains("Next: restart"));
        browser.shows("#events tbody tr:first-child", &["renewal_step started cp-1"]);
    }
    replicas[0].cli("status").says("Next: wait, since work is under way");
    browser.fits_every_screen("renewing");

    kubelets[1].allow(COMPONENTS.len());
    write(trees[2].at("/go"), "");
    assert_eq!(renew.wait(), Some(0), "{}", renew.log());
    browser.comes_to_show("#operations", "3 of 3 steps done, ended");
    browser.comes_to_show("#problems", "Nothing needs attention");
    browser.shows("#upkeep", &["Lock free"]);
}
