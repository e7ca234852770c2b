//! Paths with `*` and `?`, matched inside the root.

use std::str::FromStr;

use notafter_model::credentials::Defect;

use super::root::Root;

/// [`Defect::TooManyFiles`] states it too.
const MAX_MATCHES: usize = 256;

#[derive(Debug, Clone)]
pub struct Glob(String);

impl FromStr for Glob {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !text.starts_with('/') {
            Err("give the path as the node sees it, starting with /")
        } else if text.contains("**") || text.contains(['[', '{']) {
            Err("the only wildcards are * and ?, and neither matches a /")
        } else {
            Ok(Self(text.to_owned()))
        }
    }
}

impl Glob {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn has_wildcards(&self) -> bool {
        self.0.contains(['*', '?'])
    }

    /// The paths that exist, sorted. As in a shell, a wildcard passes over hidden names.
    pub fn expand(&self, root: &Root) -> Result<Vec<String>, Defect> {
        let mut paths = vec![String::new()];
        for part in self.0.split('/').filter(|part| !part.is_empty()) {
            let mut deeper = Vec::new();
            for folder in &paths {
                let names = names_like(root, folder, part)?;
                deeper.extend(names.iter().map(|name| format!("{folder}/{name}")));
                if deeper.len() > MAX_MATCHES {
                    return Err(Defect::TooManyFiles);
                }
            }
            paths = deeper;
        }
        paths.retain(|path| root.may_exist(path));
        Ok(paths)
    }
}

fn names_like(root: &Root, folder: &str, part: &str) -> Result<Vec<String>, Defect> {
    if !part.contains(['*', '?']) {
        return Ok(vec![part.to_owned()]);
    }
    match root.visible_names(folder) {
        Err(Defect::NotFound) => Ok(Vec::new()),
        names => Ok(names?.into_iter().filter(|name| matches(part, name)).collect()),
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let name: Vec<char> = name.chars().collect();
    // For each length, whether the pattern so far matches that much of the name.
    let mut reached = vec![false; name.len() + 1];
    reached[0] = true;
    for wanted in pattern.chars() {
        if wanted == '*' {
            let shortest = reached.iter().position(|is_reached| *is_reached);
            reached[shortest.unwrap_or(name.len() + 1)..].fill(true);
        } else {
            for (index, actual) in name.iter().enumerate().rev() {
                reached[index + 1] = reached[index] && (wanted == '?' || wanted == *actual);
            }
            reached[0] = false;
        }
    }
    reached[name.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_match_within_one_name() {
        for (pattern, expected) in [
            ("*", true),
            ("*.crt", true),
            ("?.b*t", true),
            ("*.b", false),
            ("x*", false),
            ("é.b.crt?", false),
        ] {
            assert_eq!(matches(pattern, "é.b.crt"), expected, "{pattern}");
        }
        assert!(
            ["a/*.crt", "/a/**/b", "/a/*.{crt,pem}"]
                .iter()
                .all(|text| text.parse::<Glob>().is_err())
        );
    }
}
