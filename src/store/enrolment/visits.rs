//! Answers a batch of nodes that enrol or check in, in one transaction and a fixed number of statements.

use std::collections::{BTreeMap, HashMap};

use futures::FutureExt;
use notafter_model::{
    credentials::Role,
    enrolment::{
        admission::{self, Application, Caller, Seat},
        ids::{EnrolmentId, KeyHash, TokenId},
        refusal::Refusal,
    },
    fleet::{
        Cluster,
        names::{ClusterName, NodeName},
    },
    ledger::{Event, EventKind, EventReason},
};
use serde_json::json;

use super::{
    Enrolments,
    book::{Book, Effect, Place},
    tokens::{self, Token, Which},
};
use crate::store::{
    change::{Author, Change},
    database::Call,
    error::Result,
    rows::column,
};

#[derive(Clone)]
pub struct Visit {
    pub caller: Caller,
    pub errand: Errand,
}

#[derive(Clone)]
pub enum Errand {
    Enrol { pass: Pass, name: NodeName, role: Option<Role>, id: EnrolmentId },
    CheckIn { new_key: Option<KeyHash>, new_name: Option<NodeName> },
}

/// What entitles a node to enrol.
#[derive(Clone)]
pub enum Pass {
    Token {
        secret_hash: String,
    },
    /// By its cluster's API server, which also says what it is.
    Vouched {
        cluster: ClusterName,
        role: Role,
    },
}

impl Pass {
    fn cluster<'a>(&'a self, tokens: &'a HashMap<String, Token>) -> Option<&'a ClusterName> {
        match self {
            Self::Token { secret_hash } => Some(&tokens.get(secret_hash)?.cluster),
            Self::Vouched { cluster, .. } => Some(cluster),
        }
    }
}

pub struct Member {
    pub cluster: ClusterName,
    pub name: NodeName,
    pub seat: Seat,
}

pub enum Answer {
    Welcome(Box<Member>),
    Refused(Refusal),
    /// Its cluster is locked just now.
    Later,
}

impl Enrolments {
    /// Gives an answer for each. It waits for no cluster's lock, so a large `apply` holds up no other.
    pub async fn answer(&self, visits: &[&Visit], max_nodes: usize) -> Result<Vec<Answer>> {
        Change::make(&self.0, Author::Enrolment, Call::Change, |change| {
            answer(change, visits, max_nodes).boxed()
        })
        .await
    }
}

struct Batch<'c, 'a> {
    change: &'c mut Change<'a>,
    /// Those that we have locked.
    clusters: BTreeMap<ClusterName, Cluster>,
    /// By their secrets' hashes.
    tokens: HashMap<String, Token>,
    /// Once for each use.
    used: Vec<TokenId>,
    book: Book,
    max_nodes: usize,
}

async fn answer(
    change: &mut Change<'_>,
    visits: &[&Visit],
    max_nodes: usize,
) -> Result<Vec<Answer>> {
    let (mut secrets, mut vouching, mut keys) = (Vec::new(), Vec::new(), Vec::new());
    for visit in visits {
        keys.push(visit.caller.key.to_string());
        match &visit.errand {
            Errand::Enrol { pass: Pass::Token { secret_hash }, .. } => {
                secrets.push(secret_hash.as_str())
            }
            Errand::Enrol { pass: Pass::Vouched { cluster, .. }, .. } => {
                vouching.push(cluster.as_str())
            }
            Errand::CheckIn { new_key, .. } => keys.extend(new_key.map(|key| key.to_string())),
        }
    }
    let clusters = lock_free_clusters(change, &secrets, &vouching, &keys).await?;
    let tokens = tokens::select(&mut change.session, Which::WithSecrets(&secrets)).await?;
    let tokens: HashMap<_, _> =
        tokens.into_iter().map(|token| (token.secret_hash.clone(), token)).collect();
    let wanted = visits.iter().filter_map(|visit| match &visit.errand {
        Errand::Enrol { pass, name, .. } => Some((pass.cluster(&tokens)?.clone(), name.clone())),
        Errand::CheckIn { .. } => None,
    });
    let book = Book::read(change, &wanted.collect::<Vec<_>>(), &keys).await?;

    let mut batch = Batch { change, clusters, tokens, used: Vec::new(), book, max_nodes };
    let answers = visits.iter().map(|visit| batch.decide(visit).unwrap_or_else(Answer::Refused));
    let answers = answers.collect();
    batch.write().await?;
    Ok(answers)
}

/// A caller with no known token or key locks nothing.
async fn lock_free_clusters(
    change: &mut Change<'_>,
    secret_hashes: &[&str],
    names: &[&str],
    keys: &[String],
) -> Result<BTreeMap<ClusterName, Cluster>> {
    let free = sqlx::query_scalar!(
        "SELECT c.name FROM cluster_edit_locks edit JOIN clusters c ON c.id = edit.cluster_id
         WHERE c.id IN (SELECT cluster_id FROM join_tokens WHERE secret_hash = ANY($1)
                        UNION SELECT id FROM clusters WHERE name = ANY($3)
                        UNION SELECT cluster_id FROM nodes WHERE key_hash = ANY($2) OR previous_key_hash = ANY($2))
         FOR UPDATE OF edit SKIP LOCKED",
        secret_hashes as _,
        keys,
        names as _
    );
    let free = free.fetch_all(change.session.db()).await?;
    change.lock_clusters(Some(&column(&free, String::as_str))).await
}

impl Batch<'_, '_> {
    fn decide(&mut self, Visit { caller, errand }: &Visit) -> Result<Answer, Refusal> {
        let holder = self.book.holder_of(caller.key);
        match errand {
            Errand::CheckIn { new_key, new_name } => {
                let place = holder.ok_or(Refusal::UnknownKey)?;
                if new_name.as_ref().is_some_and(|name| *name != place.1) {
                    return Err(Refusal::NotRenamed);
                }
                self.check_in(place, caller, *new_key)
            }
            Errand::Enrol { pass, name, role, id } => {
                let cluster = pass.cluster(&self.tokens).ok_or(Refusal::UnknownToken)?;
                let place = (cluster.clone(), name.clone());
                match holder {
                    // It never got our answer.
                    Some(holder) if holder == place && !self.book.is_revoked(&place) => {
                        self.check_in(place, caller, Some(caller.key))
                    }
                    Some(holder) if holder != place => Err(Refusal::KeyTaken),
                    _ => self.enrol(place, pass, &Application { caller, role: *role, id: *id }),
                }
            }
        }
    }

    fn enrol(
        &mut self,
        place: Place,
        pass: &Pass,
        application: &Application,
    ) -> Result<Answer, Refusal> {
        if !self.clusters.contains_key(&place.0) {
            return Ok(Answer::Later);
        }
        let has_room = self.book.node_count(&place.0) < self.max_nodes;
        let taken = self.book.seat(&place)?;
        let now = self.change.now;
        let (seat, reason, token) = match pass {
            Pass::Token { secret_hash } => {
                let token = self.tokens.get_mut(secret_hash).ok_or(Refusal::UnknownToken)?;
                let seat = admission::admit(&token.terms, application, taken, has_room, now)?;
                token.terms.uses += 1;
                self.used.push(token.id);
                (seat, EventReason::JoinToken, Some(token.id))
            }
            Pass::Vouched { role, .. } => {
                let seat = admission::admit_vouched(*role, application, taken, has_room, now)?;
                (seat, EventReason::ServiceAccount, None)
            }
        };

        let details = json!({
            "address": seat.address,
            "role": seat.role,
            "token": token,
            "enrolment": application.id,
            "keySha256": application.caller.key,
        });
        let event = Event::new(&place.0, EventKind::NodeEnrolled, reason, details);
        self.change.entries.push(event.on(&place.1));
        Ok(self.welcome(place, seat, Effect::NewTarget))
    }

    fn check_in(
        &mut self,
        place: Place,
        caller: &Caller,
        new_key: Option<KeyHash>,
    ) -> Result<Answer, Refusal> {
        if !self.clusters.contains_key(&place.0) {
            return Ok(Answer::Later);
        }
        let before = self.book.seat(&place)?.ok_or(Refusal::UnknownKey)?;
        let seat = admission::check_in(before, caller, new_key, self.change.now)?;
        if new_key.and_then(|key| self.book.holder_of(key)).is_some_and(|other| other != place) {
            return Err(Refusal::KeyTaken);
        }
        let effect = if seat.address != before.address {
            let details = json!({"address": seat.address, "role": seat.role});
            let event = Event::new(&place.0, EventKind::NodeChanged, EventReason::Moved, details);
            self.change.entries.push(event.on(&place.1));
            Effect::NewTarget
        } else if self.book.is_in_doubt(&place) {
            Effect::Inspection
        } else if seat != *before {
            Effect::RowOnly
        } else {
            Effect::Nothing
        };
        Ok(self.welcome(place, seat, effect))
    }

    fn welcome(&mut self, place: Place, seat: Seat, effect: Effect) -> Answer {
        self.book.put(place.clone(), seat.clone(), effect);
        Answer::Welcome(Box::new(Member { cluster: place.0, name: place.1, seat }))
    }

    async fn write(self) -> Result<()> {
        if !self.used.is_empty() {
            sqlx::query!(
                "UPDATE join_tokens t SET uses = t.uses + used.count
                 FROM (SELECT id, count(*) FROM unnest($1::text[]) AS id GROUP BY id) used WHERE t.id = used.id",
                &column(&self.used, TokenId::to_string)
            )
            .execute(self.change.session.db())
            .await?;
        }
        self.book.write(self.change, &self.clusters).await
    }
}
