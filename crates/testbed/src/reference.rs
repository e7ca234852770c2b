//! Reads the manual's tables, for the tests that keep them equal to the code.

use std::collections::BTreeSet;

/// The code in the first cell of every table row from `heading` to the next heading of its level.
pub fn first_column(page: &str, heading: &str) -> BTreeSet<String> {
    let text = crate::read(crate::checkout("docs").join(page));
    let section = text.split_once(heading).unwrap().1.split("\n## ").next().unwrap();
    section
        .lines()
        .filter_map(|line| Some(line.strip_prefix("| `")?.split_once('`')?.0.to_owned()))
        .collect()
}
