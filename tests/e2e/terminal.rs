//! What a person at a terminal sees: entries, colour, completion, man pages and warnings.

use std::{net::TcpListener, process::Command};

use notafter_testbed::{
    checkout,
    controller::Bed,
    items,
    process::{Run, command, notafter},
    temp_dir,
    tree::{TEN_DAYS, Tree},
};

use crate::manual::{shell, shell_blocks};

#[test]
fn an_expiring_control_plane_is_one_entry_with_a_step_that_works() {
    let (bed, tree) = (Bed::new(), Tree::new(TEN_DAYS));
    let controller = bed.controller("");
    let agent = bed.agent("prod", &tree, "");
    for node in ["cp-1", "cp-2", "cp-3"] {
        controller.add(&format!("prod/{node}"), &agent.address);
    }
    controller.cli("renew prod --force").exits(2);
    let text = controller.cli("status").exits(1).says("prod/cp-1, prod/cp-2, prod/cp-3").stdout;
    assert_eq!(text.matches("kubeadm certs renew all").count(), 1, "{text}");
    assert!(text.contains("32 more like it") && !text.contains("notafter renew"), "{text}");
    assert!(items(&controller.json("status")["problems"]).len() >= 33);

    let on_a_terminal = |words: &str| {
        let script = format!("script -qec '{words}' /dev/null");
        shell(&controller.client(""), &checkout(""), &script).run().exits(1).stdout
    };
    assert!(!text.contains('\x1b'));
    assert!(on_a_terminal("notafter status").contains("\x1b[33mwarning"));
    assert!(!on_a_terminal("NO_COLOR=1 notafter status").contains('\x1b'));
}

#[test]
fn renew_is_advised_only_where_the_agent_and_its_identity_allow_it() {
    let (bed, tree) = (Bed::new(), Tree::new(TEN_DAYS));
    let controller = bed.controller("");
    let step = |cluster: &str, identity: &str| {
        let agent = bed.agent(&format!("{cluster} {identity}"), &tree, "--allow-renewal");
        controller.add(&format!("{cluster}/cp-1"), &agent.address);
        controller.cli(&format!("status {cluster}"))
    };
    step("trusted", "--control-plane").says("notafter renew trusted --force");
    controller.cli("rotation report trusted --state running").ok();
    controller.cli("status trusted").says("notafter maintenance show trusted");
    step("plain", "").says("kubeadm certs renew all");
    std::fs::remove_file(tree.at("/etc/kubernetes/pki/ca.key")).unwrap();
    let external = step("external", "--control-plane").says("have its issuer renew it");
    assert!(!external.stdout.contains("notafter renew"), "{external:?}");
}

#[test]
fn an_agent_that_answers_under_another_name_is_given_with_both() {
    let (bed, tree) = (Bed::new(), Tree::new(TEN_DAYS));
    let (controller, agent) = (bed.controller(""), bed.agent("prod", &tree, "--node-name cp-2"));
    controller.add("prod/cp-1", &agent.address);
    let step = controller.json("status")["problems"][0]["nextStep"].to_string();
    assert!(
        step.contains("answers as cp-2, not cp-1") && step.contains("--node-name cp-1"),
        "{step}"
    );
}

/// What bash offers at the end of the line.
fn offered(client: &Command, line: &str) -> String {
    let script = r#"source <(notafter completions bash)
        read -ra COMP_WORDS <<<"$COMP_LINE"
        [[ $COMP_LINE == *' ' ]] && COMP_WORDS+=('')
        COMP_POINT=${#COMP_LINE} COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        $(complete -p notafter | grep -o '_notafter\w*') notafter "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo -n "${COMPREPLY[*]}""#;
    let ran =
        shell(client, &checkout(""), script).env("COMP_LINE", format!("notafter {line}")).run();
    assert_eq!(ran.stderr, "");
    ran.ok()
}

#[test]
fn the_shell_completes_names_and_says_nothing_when_the_server_is_away() {
    let bed = Bed::new();
    let controller = bed.controller("");
    for node in ["prod/cp-1", "prod/gpu-7", "lab/cp-1"] {
        controller.add(node, "127.0.0.1:1");
    }
    for (line, expected) in [
        ("status ", "lab prod"),
        ("status -o json p", "prod"),
        ("cluster remove l", "lab"),
        ("node show p", "prod/"),
        ("node show prod/", "prod/cp-1 prod/gpu-7"),
        ("inspect prod/g", "prod/gpu-7"),
        ("audit list lab --node ", "cp-1"),
        ("cluster add p", ""),
        ("stat", "status"),
        ("status --server=127.0.0.1:1 p", ""),
    ] {
        assert_eq!(offered(&controller.client(""), line), expected, "{line}");
    }
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("notafter status --server {} p", mute.local_addr().unwrap());
    let ran = controller.client("completions bash --names-for").arg(line).run().exits(0);
    assert_eq!(ran.stdout + &ran.stderr, "");
}

#[test]
fn every_command_has_a_man_page_with_its_example() {
    let folder = temp_dir();
    notafter().words("man --dir man1").current_dir(&folder).run().ok();
    for (page, words) in [("notafter", "Exit status"), ("notafter-node-add", "prod/cp")] {
        let path = folder.path().join(format!("man1/{page}.1"));
        command("cat").arg(path).run().says(&format!(".TH {page} 1")).says(words);
    }
}

#[test]
fn a_person_is_warned_before_their_identity_expires() {
    let bed = Bed::new();
    let controller = bed.controller("");
    let list = |days: u32| {
        let tls_dir = bed.issue(&format!("viewer --name ann --days {days}"));
        controller.cli(&format!("cluster list -o json --tls-dir {tls_dir}")).exits(0)
    };
    assert_eq!(list(15).stderr, "");
    let soon = list(13);
    assert!(
        soon.stderr.contains("your identity expires in 1") && soon.json().is_array(),
        "{soon:?}"
    );
}

#[test]
fn the_manuals_grpcurl_line_works() {
    let bed = Bed::new();
    let controller = bed.controller("");
    controller.cli("cluster add prod").ok();
    let [line] = shell_blocks("cli.md", "## The API").try_into().unwrap();
    shell(&controller.client(""), &checkout(""), &line).run().exits(0).says("\"name\": \"prod\"");
}
