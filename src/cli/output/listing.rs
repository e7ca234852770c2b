//! Lists that are printed as they arrive, so that none is ever held whole.
//!
//! One that is cut short lacks its closing bracket, so it can't pass for the whole list.

use std::fmt::Write;

use comfy_table::{ColumnConstraint, Width};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::{COLUMN_GAP, Output, new_table};

/// The rows of a table that are aligned together. A later part may have wider columns.
const ROWS_PER_PART: usize = 5000;
const INDENT: &str = "  ";

/// Off the runtime's thread, which must go on answering the controller's pings while a pager waits.
pub async fn write(text: &str) -> std::io::Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    let mut stdout = tokio::io::stdout();
    stdout.write_all(text.as_bytes()).await?;
    stdout.flush().await
}

/// Gives, piece by piece, the text that `{:#}` gives for a whole array.
pub struct JsonArray {
    /// The start of the line that closes it.
    margin: String,
    is_empty: bool,
}

impl JsonArray {
    /// `depth` is how many objects it is inside.
    pub fn new(depth: usize) -> Self {
        Self { margin: format!("\n{}", INDENT.repeat(depth)), is_empty: true }
    }

    pub fn extend(&mut self, items: impl IntoIterator<Item = Value>) -> String {
        let mut text = String::new();
        for item in items {
            text.push(if self.is_empty { '[' } else { ',' });
            self.is_empty = false;
            for line in format!("{item:#}").split('\n') {
                let _ = write!(text, "{}{INDENT}{line}", self.margin);
            }
        }
        text
    }

    pub fn finish(self) -> String {
        if self.is_empty { "[]".into() } else { self.margin + "]" }
    }
}

struct LongTable<const N: usize> {
    /// Empty once it has been printed.
    header: Vec<&'static str>,
    rows: Vec<[String; N]>,
    widths: Vec<u16>,
}

impl<const N: usize> LongTable<N> {
    fn new(header: [&'static str; N]) -> Self {
        Self { header: header.into(), rows: Vec::new(), widths: vec![0; N] }
    }

    fn extend(&mut self, rows: impl IntoIterator<Item = [String; N]>) -> String {
        self.rows.extend(rows);
        if self.rows.len() < ROWS_PER_PART { String::new() } else { self.take_part() }
    }

    fn take_part(&mut self) -> String {
        if self.header.is_empty() && self.rows.is_empty() {
            return String::new();
        }
        let mut table = new_table(&self.header, self.rows.drain(..));
        self.header.clear();
        for (width, needed) in self.widths.iter_mut().zip(table.column_max_content_widths()) {
            *width = needed.max(*width);
        }
        let at_least = |width: &u16| {
            ColumnConstraint::LowerBoundary(Width::Fixed(width.saturating_add(COLUMN_GAP)))
        };
        table.set_constraints(self.widths.iter().map(at_least));
        table.trim_fmt() + "\n"
    }
}

/// A list of `T`, as a JSON array or as a table of `N` columns.
pub struct Listing<T, const N: usize> {
    form: Form<N>,
    json: fn(&T) -> Value,
    row: fn(&T) -> [String; N],
}

enum Form<const N: usize> {
    Json(JsonArray),
    Table(LongTable<N>),
}

impl Output {
    pub fn listing<T, const N: usize>(
        self,
        json: fn(&T) -> Value,
        header: [&'static str; N],
        row: fn(&T) -> [String; N],
    ) -> Listing<T, N> {
        let form = if self.is_json() {
            Form::Json(JsonArray::new(0))
        } else {
            Form::Table(LongTable::new(header))
        };
        Listing { form, json, row }
    }
}

impl<T, const N: usize> Listing<T, N> {
    pub async fn print(&mut self, items: &[T]) -> std::io::Result<()> {
        let text = match &mut self.form {
            Form::Json(array) => array.extend(items.iter().map(self.json)),
            Form::Table(table) => table.extend(items.iter().map(self.row)),
        };
        write(&text).await
    }

    pub async fn finish(self) -> std::io::Result<()> {
        let text = match self.form {
            Form::Json(array) => array.finish() + "\n",
            Form::Table(mut table) => table.take_part(),
        };
        write(&text).await
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cli::output::table;

    #[test]
    fn an_array_in_pieces_is_the_same_text_as_a_whole_one() {
        for items in [vec![], vec![json!({"a": ["x\ny", {}]}), json!(1), json!([])]] {
            let mut array = JsonArray::new(1);
            let mut text = array.extend([]);
            for item in items.clone() {
                text += &array.extend([item]);
            }
            text += &array.finish();
            assert_eq!(format!("{{\n  \"k\": {text}\n}}"), format!("{:#}", json!({"k": items})));
        }
    }

    #[test]
    fn a_long_table_has_one_header_and_keeps_its_columns() {
        let header = ["NAME", "LAST"];
        let mut rows = vec![["a long name".to_owned(), "1".to_owned()]];
        rows.resize(2 * ROWS_PER_PART + 1, ["a".to_owned(), "2".to_owned()]);
        let mut long = LongTable::new(header);
        let mut text = String::new();
        for page in rows.chunks(500) {
            text += &long.extend(page.to_vec());
            assert!(long.rows.len() < ROWS_PER_PART);
        }
        text += &long.take_part();
        assert!(text == table(&header, rows) + "\n");
        assert_eq!(LongTable::new(header).take_part(), "NAME  LAST\n");
    }
}
