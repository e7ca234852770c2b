//! The inventory: every certificate whose date is known, soonest first.

use std::sync::Arc;

use axum::extract::State;
use maud::{Markup, html};
use notafter_model::{
    credentials::{Certificate, Credential},
    fleet::objects::ObjectKind,
    health::Health,
    text,
};

use crate::web::{
    Failure, Page, Site,
    parts::{
        dates::{self, Dated},
        lists::{self, Paging},
        marks::count,
    },
    survey::{Survey, Surveyed},
    view::{View, mistake},
};

const PATH: &str = "/certificates";
const ROWS_PER_PAGE: usize = 100;
const MAX_PAGES: usize = 50;
const NODES_PER_READ: usize = 500;
/// Fewer would match other certificates in a large fleet.
const FINGERPRINT_DIGITS: std::ops::RangeInclusive<usize> = 8..=64;

struct Filter {
    credential: Option<Credential>,
    kind: Option<ObjectKind>,
    /// The start of one, in lowercase hex.
    fingerprint: Option<String>,
}

impl Filter {
    fn new(view: &View) -> Result<Self, Failure> {
        let label = view.credential.as_deref();
        let credential = label.and_then(|label| label.parse().ok());
        let kind = label.and_then(|label| label.parse().ok());
        if let Some(label) = label.filter(|_| credential.is_none() && kind.is_none()) {
            return Err(mistake("credential", format!("{} is no credential", text::quoted(label))));
        }
        let fingerprint = view.fingerprint.as_ref().map(|given| given.replace(':', ""));
        let is_sound = |digits: &String| {
            FINGERPRINT_DIGITS.contains(&digits.len())
                && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
        };
        if !fingerprint.as_ref().is_none_or(is_sound) {
            return Err(mistake("fingerprint", "give the first 8 to 64 hex digits of a SHA-256"));
        }
        Ok(Self { credential, kind, fingerprint })
    }

    /// No fingerprint is kept of an object.
    fn wants_objects(&self) -> bool {
        self.credential.is_none() && self.fingerprint.is_none()
    }

    fn wants(&self, credential: Credential, certificate: &Certificate) -> bool {
        let starts_so = |start: &String| certificate.sha256.to_string().starts_with(start);
        self.credential.is_none_or(|wanted| wanted == credential)
            && self.fingerprint.as_ref().is_none_or(starts_so)
    }
}

pub async fn page(State(site): State<Arc<Site>>, view: View) -> Page {
    let filter = Filter::new(&view)?;
    let survey = site.survey(&view).await?;
    // One more than is shown tells whether there is a next page.
    let pages = view.page.unwrap_or(1).clamp(1, MAX_PAGES);
    let mut rows = soonest(&survey, &filter, pages * ROWS_PER_PAGE + 1).await?;
    let is_cut_short = rows.len() > MAX_PAGES * ROWS_PER_PAGE;
    rows.truncate(MAX_PAGES * ROWS_PER_PAGE);
    let paging = Paging::new(&view, rows.len(), ROWS_PER_PAGE);

    let content = html! {
        h1 { "Certificates, soonest first" }
        (lists::filter(&view, PATH, fields(&view)))
        section #certificates {
            (gaps(&survey, &view))
            @if rows.is_empty() { p.quiet { "No known certificate matches." } } @else { (dates::list(paging.of(&rows), survey.now)) }
            (paging.open_links(&view, PATH))
            @if is_cut_short { p.quiet { "The page stops here. " code { "notafter certs" } " lists them all." } }
        }
    };
    Ok(site.page("Certificates", content).of(&view))
}

/// Reads nodes by their first dates, until the next can have nothing earlier than what was found.
async fn soonest<'a>(
    survey: &'a Survey<'_>,
    filter: &Filter,
    limit: usize,
) -> Result<Vec<Dated<'a>>, Failure> {
    let mut rows = Vec::new();
    let keep_soonest = |rows: &mut Vec<Dated>| {
        rows.sort_by_key(Dated::order);
        rows.truncate(limit);
    };
    for surveyed in survey.clusters.iter().filter(|_| filter.wants_objects()) {
        rows.extend(Dated::inside(survey, surveyed, filter.kind, usize::MAX));
        keep_soonest(&mut rows);
    }
    if filter.kind.is_some() {
        return Ok(rows);
    }

    let queries = &survey.site.store.queries;
    let clusters: Vec<_> = survey.clusters.iter().map(Surveyed::id).collect();
    let fingerprint = filter.fingerprint.as_deref();
    let mut waiting =
        queries.first_expiries(&clusters, filter.credential, fingerprint).await?.nodes;
    waiting.sort_unstable();
    for batch in waiting.chunks(NODES_PER_READ) {
        let (date, node) = batch[0];
        if rows.get(limit - 1).is_some_and(|last| last.order() < (date, Some(node))) {
            break;
        }
        let ids: Vec<_> = batch.iter().map(|(_, node)| *node).collect();
        for (cluster, node) in survey.with_clusters(queries.nodes_in_any_order(&ids).await?) {
            let verdict = survey.assess(cluster, &node);
            let all = node.observation.iter().flat_map(|seen| seen.report.certificates());
            let wanted = all.filter(|(credential, found)| filter.wants(*credential, found));
            rows.extend(wanted.filter_map(|(credential, _)| {
                Dated::on_node((cluster, &node), &verdict, credential, survey.now)
            }));
        }
        keep_soonest(&mut rows);
    }
    Ok(rows)
}

fn fields(view: &View) -> Markup {
    let credentials = Credential::ALL.iter().map(|credential| credential.as_str());
    let labels = credentials.chain(ObjectKind::ALL.iter().map(|kind| kind.as_str()));
    html! {
        (lists::choice("Credential", "credential", labels, view.credential.as_deref()))
        (lists::text_field("SHA-256", "fingerprint", view.fingerprint.as_deref().unwrap_or_default(), "any"))
    }
}

/// A list of known dates must not pass for a list of all.
fn gaps(survey: &Survey, view: &View) -> Markup {
    let nodes = survey.total.unseen + survey.total.count(Health::Incomplete);
    let is_partly_listed = |surveyed: &&Surveyed| {
        let objects = surveyed.cluster.watched_objects();
        let mut sections = objects.iter().flat_map(|state| state.known.sections.values());
        sections.any(|section| section.gap.is_some() || section.unlisted_from.is_some())
    };
    let clusters = survey.clusters.iter().filter(is_partly_listed).count() as u64;
    html! {
        @if nodes > 0 {
            p.quiet {
                "Dates may be missing or old for "
                a href=(view.scope().link("/nodes")) { (count(nodes, "node")) } ", unseen or incomplete."
            }
        }
        @if clusters > 0 { p.quiet { "Not every certificate is listed from inside " (count(clusters, "cluster")) "." } }
    }
}
