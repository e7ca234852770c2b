//! `check` as a plugin of Nagios, Icinga and their like: one line, and their exit statuses.

use std::{ffi::OsString, fmt::Display};

use notafter_model::text;

use super::{Checked, standing::Standing};
use crate::cli::{Found, output};

/// Whether a command line that can't be parsed was meant for a plugin, whose 2 would be a page.
pub fn is_asked_for(arguments: impl Iterator<Item = OsString>) -> bool {
    let words: Vec<_> = arguments.map(|word| word.to_string_lossy().to_lowercase()).collect();
    let names_format = |word: &String| {
        let value = word.strip_prefix("--output").or(word.strip_prefix("-o")).unwrap_or(word);
        value.trim_start_matches(['=', ' ']) == "nagios"
    };
    words.iter().any(|word| word == "check") && words.iter().any(names_format)
}

pub fn report(checked: &Checked) -> Found {
    print(checked.standing(), &checked.headline(), &performance_data(checked))
}

pub fn report_failure(cause: impl Display) -> Found {
    print(Standing::Unknown, &text::clean(&cause.to_string()), "")
}

fn print(standing: Standing, headline: &str, performance_data: &str) -> Found {
    // A bar starts the performance data, and a path may hold one.
    let line = format!("NOTAFTER {standing} - {}{performance_data}", headline.replace('|', "/"));
    let told = output::print(line).map_or(Standing::Unknown, |()| standing);
    Found::ForPlugin(match told {
        Standing::Ok => 0,
        Standing::Warning => 1,
        Standing::Critical => 2,
        Standing::Unknown => 3,
    })
}

/// The seconds that each credential has left. `N:` is the range that alerts below N.
fn performance_data(checked: &Checked) -> String {
    let mut data = format!(" | problems={};;;0", checked.problems.len());
    for (finding, not_after) in checked.dates() {
        let windows = finding.windows_under(&checked.policy);
        let left = not_after - checked.now.seconds();
        data += &format!(" {}={left}s;{}:", finding.credential, windows.warning.as_secs());
        data.extend(windows.critical.map(|window| format!(";{}:", window.as_secs())));
    }
    data
}
