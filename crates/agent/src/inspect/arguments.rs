//! A program's flags, wherever they were written, each with the file that it came from.

#[derive(Debug, Clone)]
pub struct Setting {
    pub value: String,
    pub origin: String,
}

/// In the order given. Names have no dashes in front.
#[derive(Debug, Clone, Default)]
pub struct Arguments(Vec<(String, Setting)>);

impl Arguments {
    /// Takes `--name=value`, `--name value` and `--name`, and passes over any other word.
    pub fn parse<'a>(words: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        // A command that is handed to a shell is one word.
        let words = words.into_iter().flat_map(|(word, origin)| {
            let is_script = !word.starts_with('-') && word.contains("--");
            let parts = word.split(move |next: char| is_script && next.is_whitespace());
            parts.filter(|part| !matches!(*part, "" | "\\")).map(move |part| (part, origin))
        });
        let mut words = words.peekable();
        let mut arguments = Self::default();
        while let Some((word, origin)) = words.next() {
            if !word.starts_with('-') {
                continue;
            }
            let (name, value) = word.split_once('=').unwrap_or_else(|| {
                let value = words.next_if(|(next, _)| !next.starts_with('-'));
                (word, value.map_or("true", |(value, _)| value))
            });
            arguments.set(name, value.trim_matches(['"', '\'']), origin);
        }
        arguments
    }

    pub fn of_file(words: &[String], origin: &str) -> Self {
        Self::parse(words.iter().map(|word| (word.as_str(), origin)))
    }

    pub fn set(&mut self, name: &str, value: &str, origin: &str) {
        let name = name.trim_start_matches('-').replace('_', "-");
        self.0.push((name, Setting { value: value.to_owned(), origin: origin.to_owned() }));
    }

    /// etcd takes each of its flags as a variable too.
    pub fn set_from_etcd_variable(&mut self, name: &str, value: &str, origin: &str) {
        if let Some(flag) = name.strip_prefix("ETCD_") {
            self.set(&flag.to_lowercase(), value, origin);
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(own, _)| own != name);
    }

    /// Those of `later` win.
    pub fn extend(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &Setting> {
        self.0.iter().filter(move |(own, _)| own == name).map(|(_, setting)| setting)
    }

    /// The last one, unless that is empty.
    pub fn get(&self, name: &str) -> Option<&Setting> {
        self.all(name).last().filter(|setting| !setting.value.is_empty())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name).map(|setting| setting.value.as_str())
    }

    pub fn switch(&self, name: &str) -> Option<bool> {
        self.text(name).map(|value| matches!(&*value.to_lowercase(), "true" | "t" | "1"))
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.switch(name) == Some(true)
    }

    pub fn rewrite(&mut self, change: impl Fn(&str) -> String) {
        for (_, setting) in &mut self.0 {
            setting.value = change(&setting.value);
        }
    }
}

pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// A path that a file gives, which is relative to that file's folder.
pub fn resolve(path: &str, in_file: &str) -> String {
    match path.starts_with('/') {
        true => path.to_owned(),
        false => format!("{}/{}", folder_of(in_file), path.trim_start_matches("./")),
    }
}
