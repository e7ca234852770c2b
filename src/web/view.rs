//! What the query of an address chooses. All pages share it, so a choice follows its links.

use std::{collections::HashMap, fmt::Display, str::FromStr};

use axum::extract::FromRequestParts;
use http::request::Parts;
use notafter_model::{
    fleet::{
        labels::Selector,
        names::{ClusterName, NodeName},
    },
    health::{ProblemKind, tally::State},
    text,
};
use strum::VariantArray;

use super::Failure;

#[derive(Clone, Default)]
pub struct View {
    pub cluster: Option<ClusterName>,
    pub labels: Selector,
    pub state: Option<State>,
    pub kind: Option<ProblemKind>,
    /// The page that takes each of these three says what they may be.
    pub credential: Option<String>,
    pub fingerprint: Option<String>,
    pub search: Option<String>,
    /// From 1.
    pub page: Option<usize>,
    /// How 0.1.0 paged through a cluster's nodes.
    pub after: Option<NodeName>,
}

impl<S: Sync> FromRequestParts<S> for View {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Failure> {
        let pairs = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        // A form sends its empty fields too.
        let given: HashMap<_, _> =
            pairs.into_owned().filter(|(_, value)| !value.trim().is_empty()).collect();
        Ok(Self {
            cluster: field(&given, "cluster", parse)?,
            labels: field(&given, "labels", parse)?.unwrap_or_default(),
            state: field(&given, "state", parse)?,
            kind: field(&given, "kind", kind)?,
            credential: field(&given, "credential", words)?,
            fingerprint: field(&given, "fingerprint", words)?,
            search: field(&given, "q", words)?,
            page: field(&given, "page", page_number)?,
            after: field(&given, "after", parse)?,
        })
    }
}

fn field<T>(
    given: &HashMap<String, String>,
    name: &str,
    read: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, Failure> {
    let value = given.get(name).map(|value| read(value.trim())).transpose();
    value.map_err(|why| mistake(name, why))
}

pub fn mistake(field: &str, why: impl Display) -> Failure {
    Failure::bad_query(format!("“{field}” can't be used: {why}."))
}

fn parse<T: FromStr<Err: Display>>(given: &str) -> Result<T, String> {
    given.parse().map_err(|error: T::Err| error.to_string())
}

fn words(given: &str) -> Result<String, String> {
    Ok(text::clean(given).trim().to_lowercase())
}

fn kind(given: &str) -> Result<ProblemKind, String> {
    let found = ProblemKind::VARIANTS.iter().find(|kind| kind.to_string() == given);
    found.copied().ok_or_else(|| format!("{} is no kind of problem", text::quoted(given)))
}

fn page_number(given: &str) -> Result<usize, String> {
    given.parse().map_err(|_| format!("{} is no page number", text::quoted(given)))
}

impl View {
    pub fn of_cluster(name: &ClusterName) -> Self {
        Self { cluster: Some(name.clone()), ..Self::default() }
    }

    /// The same clusters, with no other choice.
    pub fn scope(&self) -> Self {
        Self { cluster: self.cluster.clone(), labels: self.labels.clone(), ..Self::default() }
    }

    pub fn link(&self, path: &str) -> String {
        let fields = [
            ("cluster", self.cluster.as_ref().map(ToString::to_string)),
            ("labels", (!self.labels.is_empty()).then(|| self.labels.to_string())),
            ("state", self.state.map(|state| state.to_string())),
            ("kind", self.kind.map(|kind| kind.to_string())),
            ("credential", self.credential.clone()),
            ("fingerprint", self.fingerprint.clone()),
            ("page", self.page.map(|page| page.to_string())),
        ];
        let chosen = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(chosen).finish();
        if query.is_empty() { path.into() } else { format!("{path}?{query}") }
    }
}
