//! Backup and restore, by the manual's own commands.

use std::path::Path;

use notafter_testbed::{
    controller::{Agent, Bed, Controller},
    postgres::Postgres,
    process::{Ran, Run, notafter, notafter_agent},
    simulator::Simulator,
    temp_dir,
    tree::{Tree, YEAR},
    write,
};
use rustix::process::Signal;

use crate::manual::{shell, shell_blocks};

fn follow(
    controller: &Controller,
    folder: &Path,
    script: &str,
    (name, value): (&str, &str),
) -> Ran {
    shell(&controller.client(""), folder, &format!("set -e\n{script}")).env(name, value).run()
}

fn see_to_the_rest(controller: &Controller, folder: &Path) {
    let [steps] = shell_blocks("database.md", "### After either").try_into().unwrap();
    shell(&controller.client(""), folder, &format!("set -e\n{steps}"))
        .run()
        .exits(0)
        .says("Asked for 1 node");
    controller.cli("inspect prod").exits(0);
    controller.cli("status").exits(0);
}

#[test]
fn a_dump_of_a_running_controller_restores_into_an_empty_database() {
    let [back_up, restore] =
        shell_blocks("database.md", "### A database of your own").try_into().unwrap();
    let (mut bed, desk) = (Bed::new(), temp_dir());
    let agents = Simulator::start(&bed, ["prod"]);
    let mut first = bed.controller("");
    first.add("prod/cp-1", agents.address(0));
    let fleet = first.cli("export").ok();
    follow(&first, desk.path(), &back_up, ("DATABASE_URL", &bed.postgres.url())).ok();
    first.cli("cluster add later").ok();
    first.kill();
    let in_use = follow(&first, desk.path(), &restore, ("DATABASE_URL", &bed.postgres.url()));
    in_use.exits(3).says("already exists");

    bed.postgres = Postgres::new(false);
    follow(&first, desk.path(), &restore, ("DATABASE_URL", &bed.postgres.url())).ok();
    let second = bed.controller("");
    assert_eq!(second.cli("export").ok(), fleet);
    see_to_the_rest(&second, desk.path());
    second.cli("cluster add later").ok();
    bed.postgres.try_sql("DELETE FROM credential_audit_events").says("append-only");
}

#[test]
fn the_private_data_folder_restores_elsewhere_and_its_agents_still_answer() {
    let [back_up, restore] =
        shell_blocks("database.md", "### The private data folder").try_into().unwrap();
    let (desk, tree) = (temp_dir(), Tree::new(YEAR));
    let [old, new, tls] =
        ["old", "state/new", "tls"].map(|name| format!("{}/{name}", desk.path().display()));
    let start = |folder: &str| {
        let mut command = notafter();
        command.words(&format!("controller --set dataDir={folder}"));
        Controller::launch(&mut command, &format!("{folder}/pki/operator")).ready()
    };
    let mut first = start(&old);
    notafter()
        .words(&format!("pki issue agent --cluster prod --dir {old}/pki --out {tls}"))
        .run()
        .ok();
    let agent = Agent::start(notafter_agent(), &tls, &tree, "");
    first.add("prod/cp-1", &agent.address);
    write(desk.path().join("heads.txt"), first.cli("audit verify").ok());

    follow(&first, desk.path(), &back_up, ("DATA_DIR", &old)).exits(1).says("lock");
    first.process.stop(Signal::TERM);
    follow(&first, desk.path(), &back_up, ("DATA_DIR", &old)).ok();
    follow(&first, desk.path(), &restore, ("DATA_DIR", &old)).exits(1).says("exists");
    std::fs::remove_dir_all(&old).unwrap();

    follow(&first, desk.path(), &restore, ("DATA_DIR", &new)).ok();
    let mut second = start(&new);
    see_to_the_rest(&second, desk.path());
    second.process.stop(Signal::TERM);
}
