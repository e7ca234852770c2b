//! The runbook that is built in, and which of its sections a problem leads to.

use std::sync::LazyLock;

use notafter_model::health::{ProblemKind, Severity, alerts::Rule};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, html};

const MARKDOWN: &str = include_str!("../../../docs/runbook.md");
/// What comes before a heading in a next step.
pub const MENTION: &str = "runbook: ";

pub static HTML: LazyLock<String> = LazyLock::new(render);

fn render() -> String {
    let mut events = Vec::new();
    let mut is_in_a_foreign_link = false;
    for (event, place) in Parser::new_ext(MARKDOWN, Options::ENABLE_TABLES).into_offset_iter() {
        events.push(match event {
            Event::Start(Tag::Heading { level, classes, attrs, .. }) => {
                let id = Some(anchor(MARKDOWN[place].trim_start_matches('#')).into());
                Event::Start(Tag::Heading { level, id, classes, attrs })
            }
            // The rest of the manual is not served, so a link to it is only its words.
            Event::Start(Tag::Link { dest_url, .. }) if !dest_url.starts_with('#') => {
                is_in_a_foreign_link = true;
                continue;
            }
            Event::End(TagEnd::Link) if std::mem::take(&mut is_in_a_foreign_link) => continue,
            Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
            event => event,
        });
    }
    let mut page = String::new();
    html::push_html(&mut page, events.into_iter());
    page
}

/// As GitHub makes it, which the runbook's own links count on.
fn anchor(heading: &str) -> String {
    let is_kept = |letter: &char| letter.is_alphanumeric() || *letter == '-';
    heading.trim().to_lowercase().replace(' ', "-").chars().filter(is_kept).collect()
}

pub fn section(heading: &str) -> String {
    format!("/runbook#{}", anchor(heading))
}

/// The section of its alert.
pub fn for_problem(kind: ProblemKind, severity: Severity) -> String {
    rule(kind, severity).map_or_else(|| "/runbook".into(), |rule| section(&rule.alert_name()))
}

fn rule(kind: ProblemKind, severity: Severity) -> Option<Rule> {
    use ProblemKind::*;
    Some(match kind {
        Expiring if severity == Severity::Critical => Rule::CertificateExpiryImminent,
        Expiring => Rule::CertificateExpiring,
        ExpiresBeforeWindow => Rule::CertificateExpiresBeforeWindow,
        KubeconfigMalformed => Rule::TenantKubeconfigMalformed,
        RenewalFailed | LockRetained => Rule::CertificateRenewalFailed,
        Unusable => Rule::CertificateUnusable,
        MissingOrInvalid => Rule::CertificateMissingOrInvalid,
        NotInspected => Rule::CertificateInspectionUnavailable,
        RestartPending => Rule::CertificateRestartPending,
        IdentityExpiring => Rule::IdentityExpiring,
        RenewalStuck => Rule::CertificateRenewalStuck,
        RenewalOverdue => Rule::CertificateRenewalOverdue,
        CsrFailed => Rule::KubeletServingCSRFailed,
        CsrStale | CsrLeftPending | CsrApprovalForbidden => Rule::KubeletServingCSRStale,
        CsrUnobserved => Rule::KubeletServingCSRObservationUnavailable,
        ClusterCertificateBroken | ClusterCertificateExpiring | ClusterCertificatesOmitted => {
            Rule::ClusterCertificateExpiring
        }
        ClusterCertificatesUnobserved => Rule::ClusterCertificatesUnavailable,
        DiscoveryFailed => Rule::DiscoveryFailed,
        NodesLeftOut => Rule::DiscoveryNodesLeftOut,
        NoNodes => Rule::ClusterHasNoNodes,
        // The next steps of the others name their sections.
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_link_and_every_alert_has_its_heading() {
        let links = HTML.split("href=\"").skip(1).filter_map(|rest| rest.split('"').next());
        let alerts = Rule::ALL.iter().map(|rule| format!("#{}", anchor(&rule.alert_name())));
        for link in links.map(str::to_owned).chain(alerts) {
            assert!(HTML.contains(&format!("id=\"{}\"", &link[1..])), "{link}");
        }
    }
}
