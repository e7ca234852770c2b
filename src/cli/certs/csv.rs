//! CSV whose cells a spreadsheet takes for text. Tenants and agents choose much of what is in them.

const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// As RFC 4180 has it.
pub fn line(cells: &[impl AsRef<str>]) -> String {
    cells.iter().map(|text| cell(text.as_ref())).collect::<Vec<_>>().join(",") + "\r\n"
}

fn cell(text: &str) -> String {
    let start = text.trim_start();
    // A serial such as 0123 or 12e4 would lose digits, and a name such as 1-2 would become a date.
    let is_numeric = start.starts_with(|first: char| first.is_ascii_digit() || first == '.')
        && start.chars().all(|each| each.is_ascii_digit() || "eE.,:/+-% ".contains(each));
    let guard = if is_numeric || start.starts_with(FORMULA_SIGNS) { "'" } else { "" };
    if text.contains([',', ';', '"', '\r', '\n', '\t']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula_or_a_number() {
        let cells = ["=1+1", " @a", "-a,\"b\"", "0123", "12e4", "12ab", "2027-01-14T09:47:45Z", ""];
        let expected = "'=1+1,' @a,\"'-a,\"\"b\"\"\",'0123,'12e4,12ab,2027-01-14T09:47:45Z,\r\n";
        assert_eq!(line(&cells), expected);
    }
}
