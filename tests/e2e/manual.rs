//! Runs the manual's own commands.

use std::{path::Path, process::Command};

use notafter_testbed::{checkout, process::command, read};

/// The shell blocks under a heading of a page.
pub fn shell_blocks(page: &str, heading: &str) -> Vec<String> {
    let text = read(checkout("docs").join(page));
    let section = text.split_once(heading).unwrap().1.split("\n##").next().unwrap();
    let blocks = section.split("```sh\n").skip(1);
    blocks.map(|block| block.split_once("```").unwrap().0.to_owned()).collect()
}

/// A shell in `folder`, in which `notafter` is `client`.
pub fn shell(client: &Command, folder: &Path, script: &str) -> Command {
    let mut shell = command("bash");
    shell.envs(client.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let programs = Path::new(client.get_program()).parent().unwrap();
    shell.args(["-o", "pipefail", "-c", &format!("PATH={}:$PATH\n{script}", programs.display())]);
    shell.current_dir(folder);
    shell
}
