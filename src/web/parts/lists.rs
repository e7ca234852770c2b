//! Tables, their pages, and the form that narrows them.

use maud::{Markup, html};

use crate::web::view::View;

/// On a narrow screen each row becomes a card, whose cells then need their own labels.
pub fn table<const COLUMNS: usize>(
    name: &str,
    header: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [Markup; COLUMNS]>,
) -> Markup {
    html! {
        table aria-label=(name) {
            thead { tr { @for title in header { th scope="col" { (title) } } } }
            tbody {
                @for row in rows {
                    tr { @for (title, cell) in header.iter().zip(row) { td data-label=(title) { (cell) } } }
                }
            }
        }
    }
}

/// One page of a list. A number past its end stands for the last page, which is never empty.
#[derive(Clone, Copy)]
pub struct Paging {
    number: usize,
    pages: usize,
    pub size: usize,
}

impl Paging {
    pub fn new(view: &View, total: usize, size: usize) -> Self {
        let pages = total.div_ceil(size).max(1);
        Self { number: view.page.unwrap_or(1).clamp(1, pages), pages, size }
    }

    pub fn start(self) -> usize {
        (self.number - 1) * self.size
    }

    pub fn of<T>(self, all: &[T]) -> &[T] {
        all.chunks(self.size).nth(self.number - 1).unwrap_or_default()
    }

    pub fn links(self, view: &View, path: &str) -> Markup {
        self.links_around(&format!("Page {} of {}", self.number, self.pages), view, path)
    }

    /// For a list that was read only a little past this page.
    pub fn open_links(self, view: &View, path: &str) -> Markup {
        self.links_around(&format!("Page {}", self.number), view, path)
    }

    fn links_around(self, place: &str, view: &View, path: &str) -> Markup {
        let link = |number| View { page: Some(number), ..view.clone() }.link(path);
        html! {
            @if self.pages > 1 {
                nav.paging aria-label="Pages of this list" {
                    @if self.number > 1 { a rel="prev" href=(link(self.number - 1)) { "Previous" } }
                    span { (place) }
                    @if self.number < self.pages { a rel="next" href=(link(self.number + 1)) { "Next" } }
                }
            }
        }
    }
}

/// Chooses clusters by name and by label. `more` has the page's own fields.
pub fn filter(view: &View, path: &str, more: Markup) -> Markup {
    html! {
        form.filter action=(path) {
            (text_field("Cluster", "cluster", view.cluster.as_ref().map_or("", |name| name.as_str()), "any"))
            (text_field("Labels", "labels", &view.labels.to_string(), "env=live,team"))
            (more)
            button { "Filter" }
        }
    }
}

pub fn text_field(label: &str, name: &str, value: &str, hint: &str) -> Markup {
    html! { label { (label) input name=(name) value=(value) placeholder=(hint) autocapitalize="off"; } }
}

pub fn choice(
    label: &str,
    name: &str,
    options: impl IntoIterator<Item = impl AsRef<str>>,
    chosen: Option<&str>,
) -> Markup {
    html! {
        label {
            (label)
            select name=(name) {
                option value="" { "any" }
                @for word in options {
                    option selected[chosen == Some(word.as_ref())] { (word.as_ref()) }
                }
            }
        }
    }
}
