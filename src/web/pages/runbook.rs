//! The runbook. It needs neither the database nor the internet.

use maud::{PreEscaped, html};

use crate::web::parts::{frame::Frame, runbook};

pub async fn page() -> Frame {
    let content = html! { article { (PreEscaped(&*runbook::HTML)) } };
    Frame { is_live: false, ..Frame::new("Runbook", content) }
}
