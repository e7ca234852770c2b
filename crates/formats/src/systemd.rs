//! What a systemd service says of its command: `ExecStart`, `Environment` and `EnvironmentFile`.

use std::{iter::Peekable, str::Chars};

/// A quote that is never closed, as in a file that was cut short.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OpenQuote;

#[derive(Debug, PartialEq, Eq)]
pub enum Directive {
    /// An empty one, of any of the three, drops those before it.
    ExecStart(Vec<String>),
    Environment(Vec<(String, String)>),
    EnvironmentFile(String),
}

pub fn directives(unit: &str) -> Result<Vec<Directive>, OpenQuote> {
    let lines = unit.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
    let joined = lines.collect::<Vec<_>>().join("\n").replace("\\\n", " ");
    let mut directives = Vec::new();
    for (name, value) in joined.lines().filter_map(|line| line.split_once('=')) {
        match name.trim() {
            "ExecStart" => directives.push(Directive::ExecStart(words(value)?)),
            "Environment" => {
                let assignment = |word: &String| {
                    word.split_once('=').map(|(name, value)| (name.into(), value.into()))
                };
                let assignments = words(value)?.iter().filter_map(assignment).collect();
                directives.push(Directive::Environment(assignments));
            }
            "EnvironmentFile" => directives.push(Directive::EnvironmentFile(value.trim().into())),
            _ => {}
        }
    }
    Ok(directives)
}

/// The assignments of an environment file, in order.
pub fn variables(file: &str) -> Result<Vec<(String, String)>, OpenQuote> {
    let file = file.replace("\r\n", "\n");
    let mut chars = file.chars().peekable();
    let mut variables = Vec::new();
    while chars.peek().is_some() {
        let start: String =
            std::iter::from_fn(|| chars.next_if(|next| !"=\n".contains(*next))).collect();
        let name = start.trim().trim_start_matches("export ").trim();
        if name.starts_with(['#', ';']) {
            chars.find(|next| *next == '\n');
        } else if chars.next() == Some('=') {
            variables.push((name.to_owned(), value(&mut chars)?));
        }
    }
    Ok(variables)
}

/// Up to the end of its line. A quote counts only at its start.
fn value(chars: &mut Peekable<Chars>) -> Result<String, OpenQuote> {
    let mut value = String::new();
    while chars.next_if(|next| [' ', '\t'].contains(next)).is_some() {}
    if let Some(quote) = chars.next_if(|next| ['"', '\''].contains(next)) {
        quoted(chars, quote, &mut value)?;
    }
    while let Some(next) = chars.next().filter(|next| *next != '\n') {
        match next {
            '\\' => value.extend(escaped(chars)),
            other => value.push(other),
        }
    }
    Ok(value.trim_end().to_owned())
}

/// Splits at spaces, outside quotes.
pub fn words(line: &str) -> Result<Vec<String>, OpenQuote> {
    let mut chars = line.chars().peekable();
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    while let Some(next) = chars.next() {
        match next {
            '"' | '\'' => quoted(&mut chars, next, word.get_or_insert_default())?,
            '\\' => {
                if let Some(plain) = escaped(&mut chars) {
                    word.get_or_insert_default().push(plain);
                }
            }
            space if space.is_whitespace() => words.extend(word.take()),
            other => word.get_or_insert_default().push(other),
        }
    }
    words.extend(word);
    Ok(words)
}

fn quoted(chars: &mut Peekable<Chars>, quote: char, text: &mut String) -> Result<(), OpenQuote> {
    loop {
        match chars.next().ok_or(OpenQuote)? {
            end if end == quote => return Ok(()),
            '\\' => text.extend(escaped(chars)),
            other => text.push(other),
        }
    }
}

/// What follows a backslash. Before a line's end, it joins two lines.
fn escaped(chars: &mut Peekable<Chars>) -> Option<char> {
    chars.next().filter(|next| *next != '\n')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair(name: &str, value: &str) -> (String, String) {
        (name.into(), value.into())
    }

    #[test]
    fn a_unit_gives_its_command_and_environment() {
        let unit = "[Service]\r\n# it's a comment\r\nEnvironment=\"A=--a=1 --b\" B=2\r\n\
            EnvironmentFile=-/etc/x\r\nExecStart=\r\nExecStart=/bin/k3s \\\r\n# between\r\n\t'--data-dir' \\\r\n '/a b' \\\r\n\r\n";
        let command = ["/bin/k3s", "--data-dir", "/a b"].map(String::from).to_vec();
        assert_eq!(
            directives(unit).unwrap(),
            [
                Directive::Environment(vec![pair("A", "--a=1 --b"), pair("B", "2")]),
                Directive::EnvironmentFile("-/etc/x".into()),
                Directive::ExecStart(Vec::new()),
                Directive::ExecStart(command),
            ]
        );
    }

    #[test]
    fn an_environment_file_may_quote_and_continue_its_values() {
        let file = "# A=it's\n\nexport A = \"--a \\\r\n--b\n--c\"\nB=--d=\"e\" --f \nC=";
        let expected = [pair("A", "--a --b\n--c"), pair("B", "--d=\"e\" --f"), pair("C", "")];
        assert_eq!(variables(file).unwrap(), expected);
        assert_eq!(variables("A=\"--cert-dir=/va"), Err(OpenQuote));
    }
}
