//! What `pki issue` keeps, refuses and records.

use std::fs;

use notafter_testbed::{
    controller::Controller,
    each, items,
    postgres::Postgres,
    process::{Ran, Run, command, notafter},
    read, temp_dir, write,
};
use tempfile::TempDir;

/// A working directory with a CA in `pki`.
struct Desk(TempDir);

impl Desk {
    fn new(ca_days: u32) -> Self {
        let desk = Self(temp_dir());
        desk.pki(&format!("init --dir pki --days {ca_days}")).ok();
        desk
    }

    fn at(&self, path: &str) -> String {
        self.0.path().join(path).display().to_string()
    }

    fn pki(&self, words: &str) -> Ran {
        notafter().current_dir(&self.0).arg("pki").words(words).run()
    }

    fn shell(&self, script: &str) -> String {
        command("bash").current_dir(&self.0).args(["-euo", "pipefail", "-c", script]).run().ok()
    }

    fn contents(&self, dir: &str) -> [String; 3] {
        ["ca.crt", "tls.crt", "tls.key"].map(|name| read(self.at(&format!("{dir}/{name}"))))
    }

    fn expiry(&self, file: &str) -> String {
        self.shell(&format!("openssl x509 -noout -enddate -in {file}"))
    }

    fn key_sha256(&self, dir: &str) -> String {
        let spki = format!("openssl pkey -in {dir}/tls.key -pubout -outform DER");
        self.shell(&format!("{spki} | sha256sum"))[..64].to_owned()
    }
}

#[test]
fn another_identity_is_overwritten_only_by_force() {
    let desk = Desk::new(3650);
    for (first, second, occupant) in [
        ("agent --cluster a.agent", "agent --cluster b", "agent of a.agent"),
        ("agent --cluster a --control-plane", "agent --cluster a", "control-plane agent of a"),
        ("agent --cluster a", "agent --cluster a --control-plane", "agent of a"),
        ("operator --name ann", "operator --name bob", "operator ann"),
        ("operator --name ann", "viewer --name ann", "operator ann"),
        ("controller", "viewer", "controller"),
    ] {
        let issue = |holder: &str| desk.pki(&format!("issue {holder} --dir pki --out tls"));
        issue(&format!("{first} --force")).ok();
        let before = desk.contents("tls");
        issue(second).exits(2).says(&format!("another identity ({occupant})")).says("--force");
        assert_eq!(desk.contents("tls"), before);
        issue(first).ok();
        assert_ne!(desk.contents("tls"), before);
    }

    write(desk.at("web/tls.key"), "somebody's key");
    desk.pki("issue viewer --dir pki --out web").exits(2).says("does not recognise");
    desk.pki("issue viewer --dir pki --out pki --force").exits(2).says("holds a CA");
    desk.shell("mkdir other && cp -r pki/operator other/");
    desk.pki("init --dir other").exits(2).says("already holds an identity");
    assert_eq!(desk.contents("other/operator"), desk.contents("pki/operator"));
    assert!(!fs::exists(desk.at("other/ca.key")).unwrap());
}

#[test]
fn no_ca_is_dropped_in_a_roll_over_and_no_strangers_is_adopted() {
    let desk = Desk::new(3650);
    desk.pki("init --dir next").ok();
    let [old, new] = ["pki", "next"].map(|dir| read(desk.at(&format!("{dir}/ca.crt"))));
    let trusted = || read(desk.at("tls/ca.crt"));
    desk.pki("issue viewer --dir pki --out tls").ok();
    desk.pki("issue viewer --dir next --out tls").exits(2).says("holds another CA");
    assert_eq!(trusted(), old);

    for (dir, expected) in [("next", format!("{old}{new}")), ("pki", format!("{new}{old}"))] {
        let as_saved = format!("\u{feff}{}{new}", old.trim_end()).replace('\n', "\r\n");
        write(desk.at("tls/ca.crt"), as_saved);
        desk.pki(&format!("issue viewer --dir {dir} --out tls")).ok();
        assert_eq!(trusted(), expected);
    }
    write(desk.at("tls/ca.crt"), format!("{old}{}", &new[..200]));
    desk.pki("issue viewer --dir pki --out tls").exits(2).says("is damaged");
    write(desk.at("tls/ca.crt"), &old);
    desk.pki("issue viewer --dir next --out tls --force").ok();
    assert_eq!(trusted(), new);

    desk.shell("cat pki/ca.crt >> next/ca.crt");
    write(desk.at("secret.yaml"), desk.pki("issue viewer --dir next -o secret").ok());
    let script = "kubectl patch --local -f secret.yaml --type merge -p {} \
                  -o 'jsonpath={.data.ca\\.crt}' | base64 -d";
    assert_eq!(desk.shell(script), format!("{new}{old}"));
}

#[test]
fn no_identity_outlives_its_ca() {
    let desk = Desk::new(30);
    desk.pki("issue viewer --dir pki --out long").exits(0).says("expires with its CA");
    desk.pki("issue viewer --dir pki -o secret").exits(0).says("expires with its CA");
    for dir in ["long", "pki/controller", "pki/operator"] {
        assert_eq!(desk.expiry(&format!("{dir}/tls.crt")), desk.expiry("pki/ca.crt"));
    }
    assert_eq!(desk.pki("issue viewer --dir pki --out short --days 29").exits(0).stderr, "");

    desk.shell("openssl x509 -in pki/ca.crt -key pki/ca.key -days 0 -out old; mv old pki/ca.crt");
    desk.pki("issue viewer --dir pki --out late").exits(2).says("expired at");
    assert!(!fs::exists(desk.at("late")).unwrap());
}

#[test]
fn a_controller_refreshes_its_own_identity_only_while_that_gains_time() {
    let (desk, postgres) = (Desk::new(30), Postgres::new(false));
    desk.pki("init --dir next").ok();
    desk.pki("issue controller --dir pki --out pki/controller --days 5").ok();
    desk.pki("issue operator --name ann --dir pki --out pki/operator --force").ok();
    desk.shell("cat next/ca.crt >> pki/controller/ca.crt");
    let operator = desk.contents("pki/operator");

    let mut command = notafter();
    command.env("NOTAFTER_DATABASE_URL", postgres.url());
    command.words(&format!("controller --set dataDir={}", desk.at("")));
    let mut controller = Controller::launch(&mut command, &desk.at("pki/operator")).ready();
    assert_eq!(desk.expiry("pki/controller/tls.crt"), desk.expiry("pki/ca.crt"));
    let refreshed = desk.contents("pki/controller");
    assert!(refreshed[0].contains(&read(desk.at("next/ca.crt"))));
    assert_eq!(desk.contents("pki/operator"), operator);

    controller.restart();
    controller.process.wait_for_log("roll the CA over");
    assert_eq!(desk.contents("pki/controller"), refreshed);
}

#[test]
fn the_list_has_every_identity_with_its_keys_hash() {
    let desk = Desk::new(3650);
    let list = || desk.pki("list --dir pki -o json").exits(0).json();
    // As the first release left a CA's directory, with a stranger's identity in it.
    desk.pki("init --dir next").ok();
    desk.shell("rm -r pki/issued; cp -r next/operator pki/stranger");
    let mut expected = vec![desk.key_sha256("pki/controller"), desk.key_sha256("pki/operator")];
    assert_eq!(items(&list()).len(), 2);

    desk.pki("issue operator --name admin --dir pki --out pki/operator").ok();
    desk.pki("issue agent --cluster prod --control-plane --days 2 --dir pki --out tls").ok();
    desk.pki("issue viewer --name ann --days 1 --dir pki -o secret").ok();
    let listed = list();
    assert_eq!([&listed[0]["kind"], &listed[0]["name"]], ["viewer", "ann"]);
    assert_eq!([&listed[1]["kind"], &listed[1]["cluster"]], ["agent", "prod"]);
    assert_eq!(listed[1]["controlPlane"], true);
    expected.extend([desk.key_sha256("pki/operator"), desk.key_sha256("tls")]);
    let mut keys = each(&listed, "/keySha256").split_off(1);
    keys.sort();
    expected.sort();
    assert_eq!(keys, expected);
    assert!(!desk.shell("cat pki/issued/*").contains("PRIVATE KEY"));

    write(desk.at("pki/issued/damaged.crt"), "damaged");
    desk.pki("list --dir pki").exits(1).says("damaged.crt").says("control-plane agent of prod");
    desk.pki("list --dir absent").exits(2).says("no CA here");
    desk.shell("rm -r pki/issued; touch pki/issued");
    desk.pki("issue viewer --dir pki --out unrecorded").exits(0).says("will not show");
}
