//! Certificates by their dates, whether they are on a node or inside a cluster.

use std::collections::HashMap;

use maud::{Markup, html};
use notafter_model::{
    credentials::{Credential, Finding},
    fleet::{
        Cluster, Node, NodeId,
        names::{ClusterName, NodeName},
        objects::ObjectKind,
    },
    health::{
        Problem, ProblemKind, Severity, Verdict,
        tally::{EXAMPLES, EXAMPLES_PER_CLUSTER},
    },
    time::Timestamp,
};

use super::{
    lists::table,
    marks::{self, Tone, badge},
    timeline,
};
use crate::web::{
    Failure,
    survey::{Survey, Surveyed},
    view::View,
};

/// What a verdict makes of one certificate.
#[derive(Clone, Copy)]
pub struct Standing {
    tone: Tone,
    word: &'static str,
}

impl Standing {
    /// `problem` is the worst that is about the certificate.
    fn new(problem: Option<&Problem>, is_seen: bool, now: Timestamp) -> Self {
        let Some(problem) = problem else {
            let (tone, word) = if is_seen { (Tone::Ok, "ok") } else { (Tone::Unknown, "unknown") };
            return Self { tone, word };
        };
        let word = match (problem.deadline(), problem.kind()) {
            (Some(date), _) if Timestamp::from_seconds(date) <= now => "expired",
            _ if problem.severity == Severity::Critical => "critical",
            (Some(_), _) => "expiring",
            (_, ProblemKind::RestartPending) => "restart pending",
            _ => "unusable",
        };
        Self { tone: Tone::of_problem(problem.severity, problem.health()), word }
    }

    pub fn on_node(finding: &Finding, node: &Node, verdict: &Verdict, now: Timestamp) -> Self {
        let is_about_it = |problem: &&Problem| problem.credential() == Some(finding.credential);
        let worst = verdict.problems.iter().find(is_about_it);
        let is_seen = node.joined && !verdict.has(ProblemKind::NotInspected);
        let standing = Self::new(worst, is_seen, now);
        match (finding.state.certificate(), worst) {
            (Some(_), _) => standing,
            (None, Some(_)) => Self { word: finding.state.as_str(), ..standing },
            (None, None) if is_seen => Self { tone: Tone::Idle, word: "optional" },
            (None, None) => standing,
        }
    }

    pub fn badge(self) -> Markup {
        badge(self.tone, self.word)
    }
}

pub struct Dated<'a> {
    pub not_after: i64,
    cluster: &'a ClusterName,
    node: Option<(NodeId, NodeName)>,
    /// A credential, or a kind of object.
    label: &'static str,
    /// Its path, or the object's name.
    place: Option<String>,
    standing: Standing,
}

impl<'a> Dated<'a> {
    pub fn on_node(
        (cluster, node): (&'a Cluster, &Node),
        verdict: &Verdict,
        credential: Credential,
        now: Timestamp,
    ) -> Option<Self> {
        let report = &node.observation.as_ref()?.report;
        let finding = report.finding(credential)?;
        Some(Self {
            not_after: finding.state.certificate()?.not_after,
            cluster: &cluster.name,
            node: Some((node.id, node.name.clone())),
            label: credential.as_str(),
            place: report.path(credential),
            standing: Standing::on_node(finding, node, verdict, now),
        })
    }

    /// Of each kind that is wanted, the first `limit` that the cluster keeps.
    pub fn inside(
        survey: &Survey,
        Surveyed { cluster, verdict, .. }: &'a Surveyed,
        only: Option<ObjectKind>,
        limit: usize,
    ) -> Vec<Self> {
        let Some(state) = cluster.watched_objects() else { return Vec::new() };
        let is_fresh =
            state.attempted_at.is_some_and(|at| survey.site.policy.is_fresh(at, survey.now));
        let troubled = verdict.problems.iter().filter_map(|problem| {
            let troubled = problem.object()?;
            Some(((troubled.kind, troubled.object.name.as_str()), problem))
        });
        let troubled: HashMap<_, _> = troubled.collect();
        let mut all = Vec::new();
        for (&kind, section) in &state.known.sections {
            // One that there was no room to judge must not pass for healthy.
            let is_judged = is_fresh && section.gap.is_none() && section.omitted == 0;
            let wanted = section.dates().filter(|_| only.is_none_or(|only| only == kind));
            all.extend(wanted.take(limit).map(|(not_after, name)| {
                let problem = troubled.get(&(kind, name)).copied();
                Self {
                    not_after,
                    cluster: &cluster.name,
                    node: None,
                    label: kind.as_str(),
                    place: Some(name.to_owned()),
                    standing: Standing::new(problem, is_judged, survey.now),
                }
            }));
        }
        all
    }

    /// Problems come first. The rest go by their dates alone, whether they are seen or not.
    fn precedence(&self) -> (Tone, i64, Option<NodeId>) {
        let (date, node) = self.order();
        (self.standing.tone.min(Tone::Unknown), date, node)
    }

    /// By date, with those inside clusters before those on nodes.
    pub fn order(&self) -> (i64, Option<NodeId>) {
        (self.not_after, self.node.as_ref().map(|(id, _)| *id))
    }
}

pub fn list(rows: &[Dated], now: Timestamp) -> Markup {
    let row = |dated: &Dated| {
        [
            match &dated.node {
                Some((_, node)) => marks::full_node_link(dated.cluster, node),
                None => html! { "inside " (marks::cluster_link(dated.cluster)) },
            },
            dated.standing.badge(),
            html! { (dated.label) @if let Some(place) = &dated.place { " " small { code { (place) } } } },
            marks::expiry(dated.not_after, now),
        ]
    };
    table("Certificates", ["Where", "State", "Certificate", "Expires"], rows.iter().map(row))
}

/// The dates that are problems, and then the earliest of the rest. A node has one row.
pub async fn section(survey: &Survey<'_>, view: &View) -> Result<Markup, Failure> {
    let (tally, per_cluster) = match &survey.clusters[..] {
        [only] => (&only.tally, EXAMPLES),
        _ => (&survey.total, EXAMPLES_PER_CLUSTER),
    };
    let ids: Vec<_> = tally.next_to_expire.nodes().collect();
    let mut rows = Vec::new();
    for (cluster, node) in survey.nodes(&ids).await? {
        let verdict = survey.assess(cluster, &node);
        let Some((_, credential, _)) = verdict.next_to_expire(&node) else { continue };
        rows.extend(Dated::on_node((cluster, &node), &verdict, credential, survey.now));
    }
    for surveyed in &survey.clusters {
        let mut inside = Dated::inside(survey, surveyed, None, per_cluster);
        inside.sort_by_key(Dated::precedence);
        rows.extend(inside.into_iter().take(per_cluster));
    }
    rows.sort_by_key(Dated::precedence);
    rows.truncate(EXAMPLES);
    Ok(html! {
        section #next {
            h2 { "What expires next" }
            @if rows.is_empty() { p.quiet { "No date is known." } } @else {
                (timeline::chart(&survey.total.weeks, survey.site.policy.warning_days))
                (list(&rows, survey.now))
                p.more {
                    a href=(view.scope().link("/certificates")) { "Every certificate, soonest first" }
                    @if per_cluster < EXAMPLES { " " small { "The table above has at most " (per_cluster) " nodes of each cluster." } }
                }
            }
        }
    })
}
